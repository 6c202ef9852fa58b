//! Who belongs to the fleet: Spokes, enrolment, control and the fleet CA.

pub mod spoke;
