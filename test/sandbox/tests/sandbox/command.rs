use std::path::Path;

use tokio::process::Command;

use crate::support::*;

async fn output(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A sandbox of the `sandbox` command, stopped even if the test fails.
struct Background(tempfile::TempDir);

impl Background {
    fn dir(&self) -> &Path {
        self.0.path()
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_sandbox"));
        command.arg(action).arg("--dir").arg(self.dir());
        command
    }

    async fn up(&self) -> String {
        let (release, manager) = (fixture("release/infrastructure-vmss"), fixture("manager.sh"));
        output(self.command("up").arg("--release").arg(release).arg("--manager").arg(manager)).await
    }

    async fn shell(&self, script: &str) -> String {
        output(Command::new("sh").arg("-ec").arg(format!(". ./env; {script}")).current_dir(self.dir())).await
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.command("down").as_std_mut().output().unwrap();
    }
}

#[tokio::test]
async fn two_sandboxes_run_apart_and_neither_down_nor_sigkill_leaves_a_process() {
    let [first, second] = [(); 2].map(|()| Background(tempfile::tempdir().unwrap()));
    tokio::join!(first.up(), second.up());
    assert!(first.up().await.contains("already up"));
    first.shell("kubectl create namespace only-here").await;
    assert!(!second.shell("kubectl get namespaces").await.contains("only-here"));
    assert!(second.shell("clusterctl generate cluster x --infrastructure vmss").await.contains("Standard_D2s_v3"));

    assert!(output(&mut first.command("down")).await.contains("is down"));
    assert_eq!((processes_in(first.dir()), first.dir().join("env").exists()), (vec![], false));
    assert_eq!(processes_in(second.dir()).len(), 9);

    second.shell("kill -s KILL $(cat owner)").await;
    eventually("the killed owner's processes end", async || processes_in(second.dir()).is_empty().then_some(())).await;
    assert!(output(&mut second.command("down")).await.contains("No sandbox runs"));
    assert!(!second.dir().join("env").exists());
}
