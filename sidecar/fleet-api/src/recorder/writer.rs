//! Writes a recording's parts to the spool while its session lasts, and then its end.

use std::time::Duration;

use spokegate_api::recording::{RecordingEnd, RecordingStart};
use spokegate_audit::recording::{Bound, RecordingSpool, SpoolError, header};
use tokio::time::{sleep, timeout};

use super::recording::Recording;

/// What a crash may lose.
const PART_INTERVAL: Duration = Duration::from_secs(2);
/// Under `required`, how long a session waits for uploads to make room in the spool. Three rounds of them, by default.
const FULL_SPOOL_WAIT: Duration = Duration::from_secs(15);
const FULL_SPOOL_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// With `lacks_start`, it writes the start too. The notice and the audit record name the recording, and no list has it
/// without its start.
pub async fn run(
    recording: &Recording,
    start: RecordingStart,
    mut lacks_start: bool,
    spool: &RecordingSpool,
) -> RecordingEnd {
    let mut parts = 0;
    loop {
        recording.until_part(PART_INTERVAL).await;
        let (mut lines, is_last) = recording.take_part();
        if parts == 0 {
            lines.splice(..0, header(&start, recording.state().transcript.cast.first_size()));
        }
        // What has passed under `required` is kept in any case, and the session waits instead.
        let bound = if recording.is_required || is_last { Bound::Exceed } else { Bound::Keep };
        if !lines.is_empty() {
            match spool.put_part(start.id, parts, lines, bound).await {
                Ok(()) => parts += 1,
                Err(error) => {
                    // That write goes on, so its number must not be used again.
                    parts += u32::from(matches!(error, SpoolError::Timeout));
                    if recording.state().missed.is_none() {
                        tracing::warn!(id = %start.id, %error, "a recording has lost a part");
                    }
                    recording.fail(&error.to_string());
                }
            }
        }
        recording.release_part();
        if lacks_start {
            let written = spool.put_start(&start, Bound::Exceed).await;
            lacks_start = written.is_err();
            if is_last && let Err(error) = written {
                tracing::warn!(id = %start.id, %error, "cannot write the start of a recording");
            }
        }
        if is_last {
            break;
        }
        if recording.is_required && spool.is_full() {
            pause_until_room(recording, spool).await;
        }
    }
    let end = end(recording, &start, parts);
    if let Err(error) = spool.put_end(&end).await {
        tracing::warn!(id = %start.id, %error, "cannot write the end of a recording");
    }
    end
}

async fn pause_until_room(recording: &Recording, spool: &RecordingSpool) {
    recording.update(|state| state.is_paused = true);
    let room = async {
        while spool.is_full() && recording.state().duration.is_none() {
            sleep(FULL_SPOOL_POLL_INTERVAL).await;
        }
    };
    let has_room = timeout(FULL_SPOOL_WAIT, room).await.is_ok();
    recording.update(|state| match has_room {
        true => state.is_paused = false,
        false => state.ended = Some(SpoolError::Full.to_string()),
    });
}

fn end(recording: &Recording, start: &RecordingStart, parts: u32) -> RecordingEnd {
    let state = recording.state();
    let duration = state.duration.unwrap_or_default();
    RecordingEnd {
        id: start.id,
        time: start.time + duration,
        milliseconds: duration.as_millis() as u64,
        parts,
        bytes_in: state.transcript.bytes_in,
        bytes_out: state.transcript.bytes_out,
        exit_code: state.transcript.exit_code(),
        archive: state.transcript.archive(),
        missed: state.missed.clone(),
        ended: state.ended.clone(),
    }
}
