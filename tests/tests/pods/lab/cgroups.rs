//! A cgroup subtree for each node, in every hierarchy, so that kubelet never sees the host's.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::commands::system;

const PREFIX: &str = "spokegate-node-";

struct Hierarchy {
    mount: PathBuf,
    kind: String,
    /// The mount options that pick this hierarchy.
    options: String,
}

fn hierarchies() -> Result<Vec<Hierarchy>> {
    let parse = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, mount, kind @ ("cgroup" | "cgroup2"), options, ..] => {
            Some(Hierarchy { mount: mount.into(), kind: kind.into(), options: options.into() })
        }
        _ => None,
    };
    Ok(fs::read_to_string("/proc/self/mounts")?.lines().filter_map(parse).collect())
}

impl Hierarchy {
    /// Where the nodes' subtrees go: below our own cgroup, so that its limits hold for them too.
    fn parent(&self) -> Result<PathBuf> {
        // cgroup v2 delegates no controller below a cgroup that holds a process.
        if self.kind == "cgroup2" {
            return Ok(self.mount.clone());
        }
        let memberships = fs::read_to_string("/proc/self/cgroup")?;
        let own = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            self.options.split(',').any(|option| controllers.split(',').any(|each| each == option)).then_some(path)
        });
        Ok(self.mount.join(own.with_context(|| format!("no cgroup of ours in {}", self.mount.display()))?))
    }
}

/// Moves this process into new cgroups, named after it.
pub fn enter() -> Result<()> {
    let pid = std::process::id();
    let parents = hierarchies()?.iter().map(Hierarchy::parent).collect::<Result<Vec<_>>>()?;
    for parent in parents {
        let group = parent.join(format!("{PREFIX}{pid}"));
        fs::create_dir(&group).with_context(|| format!("cannot make {}", group.display()))?;
        // A new cpuset of version 1 has no CPU and no memory to run on.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if let Ok(inherited) = fs::read(parent.join(file)) {
                fs::write(group.join(file), inherited)?;
            }
        }
        fs::write(group.join("cgroup.procs"), pid.to_string())?;
    }
    Ok(())
}

/// In a new cgroup namespace, makes the subtree the root of each mount.
pub fn remount() -> Result<()> {
    for Hierarchy { mount, kind, options } in hierarchies()? {
        let mount = mount.to_string_lossy();
        system(&["umount", &mount])?;
        system(&["mount", "-t", &kind, "-o", &options, &kind, &mount])?;
        if kind == "cgroup2" {
            fs::create_dir(format!("{mount}/init"))?;
            fs::write(format!("{mount}/init/cgroup.procs"), "0")?;
        }
    }
    Ok(())
}

/// Removes the subtrees of nodes that have exited, including those of a killed run.
pub fn remove_stale() -> Result<()> {
    for hierarchy in hierarchies()? {
        for entry in fs::read_dir(hierarchy.parent()?)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.strip_prefix(PREFIX).is_some_and(|pid| !Path::new("/proc").join(pid).exists()) {
                remove(&entry.path())?;
            }
        }
    }
    Ok(())
}

fn remove(group: &Path) -> Result<()> {
    for entry in fs::read_dir(group)? {
        let path = entry?.path();
        if path.is_dir() {
            remove(&path)?;
        }
    }
    fs::remove_dir(group).with_context(|| format!("cannot remove {}", group.display()))
}
