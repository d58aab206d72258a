use std::io::Write;
use std::process::{Command, Stdio};

pub use serde_json::{Value, json};

/// A whole cluster with one pool, in which nothing is wrong.
pub const CLUSTER: &str = include_str!("cluster.yaml");

pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {}{}", self.stdout, self.stderr))
    }
}

/// An empty home folder, and no variables but those that a test gives.
pub struct Desk {
    pub folder: tempfile::TempDir,
    pub env: Vec<(&'static str, String)>,
}

impl Desk {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), env: Vec::new() }
    }

    /// Returns its full path.
    pub fn save(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_capvmss"));
        command.args(args.split_whitespace()).current_dir(self.folder.path()).env_clear();
        command.env("HOME", self.folder.path()).env("PATH", self.folder.path()).envs(self.env.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, args: &str, stdin: impl AsRef<[u8]>) -> Run {
        let mut child = self.command(args).spawn().unwrap();
        // It may end without reading all of it.
        _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Run { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

pub fn check(manifests: impl AsRef<[u8]>) -> Run {
    Desk::new().run("check -f -", manifests)
}

#[track_caller]
pub fn edited(old: &str, new: &str) -> String {
    assert!(CLUSTER.contains(old), "{old:?} is not in the cluster");
    CLUSTER.replacen(old, new, 1)
}

#[track_caller]
pub fn assert_says(run: &Run, code: i32, words: &[&str]) {
    let all = format!("{}{}", run.stdout, run.stderr);
    assert_eq!(run.code, code, "{all}");
    words.iter().for_each(|word| assert!(all.contains(word), "{word:?} is not in:\n{all}"));
}
