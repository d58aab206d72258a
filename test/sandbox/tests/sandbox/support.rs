use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use sandbox::Options;

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/sandbox").join(name)
}

pub fn options() -> Options {
    let (release, manager) = (Some(fixture("release/infrastructure-vmss")), Some(fixture("manager.sh")));
    Options { release, manager, ..Options::default() }
}

pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// The command lines that mention a sandbox's folder, as that of each of its programs does.
pub fn processes_in(dir: &Path) -> Vec<String> {
    let listing = std::process::Command::new("ps").args(["-A", "-ww", "-o", "args="]).output().unwrap().stdout;
    let dir = dir.to_str().unwrap();
    String::from_utf8_lossy(&listing).lines().filter(|line| line.contains(dir)).map(Into::into).collect()
}
