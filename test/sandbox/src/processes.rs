//! Child processes that cannot outlive their owner.
//!
//! All of them join the process group of a small shell that waits on a pipe from the owner. However the owner ends,
//! even by SIGKILL, the pipe closes and the shell kills the group.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::{self, File},
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;

/// All that children see of the owner's environment: no proxies, cloud credentials or kubeconfig.
const INHERITED: [&str; 8] = ["PATH", "HOME", "TMPDIR", "RUST_LOG", "RUST_BACKTRACE", "NO_COLOR", "GOGC", "GOMAXPROCS"];
/// Unless the owner sets them. Go's programs otherwise spend much of their time collecting and waking idle threads.
const GOGC: (&str, &str) = ("GOGC", "300");
const ONE_CORE: (&str, &str) = ("GOMAXPROCS", "1");
/// `RUST_BACKTRACE` is passed on for panics. A manager that also traced its errors would need more memory than in a Pod.
const NO_ERROR_TRACES: (&str, &str) = ("RUST_LIB_BACKTRACE", "0");
const START_TIMEOUT: Duration = Duration::from_secs(180);
const START_ATTEMPTS: usize = 4;

pub struct Processes {
    watchdog: Child,
    servers: Mutex<BTreeMap<String, Child>>,
    /// How each server was last started, and its probe.
    recipes: Mutex<BTreeMap<String, (Command, reqwest::RequestBuilder)>>,
    logs: PathBuf,
    all_cores: bool,
}

/// One attempt to start a server.
pub struct Launch {
    pub args: Vec<String>,
    /// Answers with success once the server is ready.
    pub probe: reqwest::RequestBuilder,
}

impl Processes {
    pub fn new(logs: PathBuf, all_cores: bool) -> Result<Self> {
        let watchdog = Command::new("sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("starting sh")?;
        Ok(Self { watchdog, servers: Mutex::default(), recipes: Mutex::default(), logs, all_cores })
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    pub fn ids(&self) -> BTreeMap<String, u32> {
        let mut servers = self.servers.lock();
        let running = |(name, child): (&String, &mut Child)| {
            matches!(child.try_wait(), Ok(None)).then(|| (name.clone(), child.id()))
        };
        servers.iter_mut().filter_map(running).chain([("watchdog".into(), self.watchdog.id())]).collect()
    }

    /// `None` while the server runs.
    pub fn exit_status(&self, name: &str) -> Result<Option<ExitStatus>> {
        Ok(self.servers.lock().get_mut(name).with_context(|| format!("{name} was killed"))?.try_wait()?)
    }

    /// Whatever joins this process group ends with the sandbox.
    pub fn group(&self) -> Result<i32> {
        Ok(self.watchdog.id().try_into()?)
    }

    pub fn command(&self, program: impl AsRef<OsStr>, env: &BTreeMap<String, String>) -> Result<Command> {
        let mut command = Command::new(program);
        let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let settings = [GOGC, NO_ERROR_TRACES].into_iter().chain((!self.all_cores).then_some(ONE_CORE));
        command.env_clear().envs(settings).envs(inherited).envs(env).process_group(self.group()?);
        Ok(command)
    }

    /// Starts a program, with its output in its log. Returns the command, with which it can be started again.
    pub fn spawn(
        &self,
        name: &str,
        program: &Path,
        env: &BTreeMap<String, String>,
        args: Vec<String>,
    ) -> Result<Command> {
        let log = File::options().create(true).append(true).open(self.log(name))?;
        let mut command = self.command(program, env)?;
        command.args(args).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("starting {}", program.display()))?;
        self.servers.lock().insert(name.into(), child);
        Ok(command)
    }

    /// Starts a server on two free ports and waits until it is ready. Returns the first port.
    pub async fn serve(
        &self,
        name: &str,
        program: &Path,
        env: &BTreeMap<String, String>,
        launch: impl Fn([u16; 2]) -> Launch,
    ) -> Result<u16> {
        for _ in 0..START_ATTEMPTS {
            let ports = [free_port()?, free_port()?];
            let Launch { args, probe } = launch(ports);
            let earlier_output = fs::metadata(self.log(name)).map_or(0, |log| log.len()).try_into()?;
            let command = self.spawn(name, program, env, args)?;
            self.recipes.lock().extend(probe.try_clone().map(|probe| (name.into(), (command, probe))));
            let Err(error) = self.wait_until_ready(name, probe).await else { return Ok(ports[0]) };
            self.kill(name);
            let output = fs::read(self.log(name))?;
            let output = String::from_utf8_lossy(output.get(earlier_output..).unwrap_or_default());
            if !output.to_lowercase().contains("address already in use") {
                let lines: Vec<_> = output.lines().collect();
                bail!("{name} {error}. Its last output:\n{}", lines[lines.len().saturating_sub(20)..].join("\n"));
            }
        }
        bail!("{name} lost its ports to another program {START_ATTEMPTS} times")
    }

    /// Kills a server, and starts it again on the same ports.
    pub async fn restart(&self, name: &str) -> Result<()> {
        self.kill(name);
        let probe = {
            let mut recipes = self.recipes.lock();
            let (command, probe) = recipes.get_mut(name).with_context(|| format!("{name} was never started"))?;
            self.servers.lock().insert(name.into(), command.spawn()?);
            probe.try_clone().context("has a probe that cannot be repeated")?
        };
        self.wait_until_ready(name, probe).await.with_context(|| format!("restarting {name}"))
    }

    async fn wait_until_ready(&self, name: &str, probe: reqwest::RequestBuilder) -> Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline {
            let probe = probe.try_clone().context("has a probe that cannot be repeated")?;
            let is_ready = probe.timeout(Duration::from_secs(5)).send().await.is_ok_and(|it| it.status().is_success());
            if let Some(status) = self.servers.lock().get_mut(name).context("was killed")?.try_wait()? {
                bail!("ended with {status}");
            }
            if is_ready {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        bail!("was not ready after {START_TIMEOUT:?}")
    }

    pub fn kill(&self, name: &str) {
        if let Some(mut child) = self.servers.lock().remove(name) {
            child.kill().ok();
            child.wait().ok();
        }
    }

    /// Runs a program to its end and returns its output.
    pub async fn run(
        &self,
        program: &str,
        args: &[&str],
        stdin: &str,
        env: &BTreeMap<String, String>,
    ) -> Result<String> {
        let mut command = tokio::process::Command::from(self.command(program, env)?);
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("starting {program}"))?;
        let mut pipe = child.stdin.take().context("opening stdin")?;
        // A program may end without reading its input; its exit status tells the story.
        let feed = async move { pipe.write_all(stdin.as_bytes()).await.ok() };
        let output = tokio::join!(feed, child.wait_with_output()).1?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`{program} {}` ended with {}: {}",
            args.join(" "),
            output.status,
            complaint.trim()
        );
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.servers.get_mut().values_mut().for_each(|child| drop(child.kill()));
        self.servers.get_mut().values_mut().for_each(|child| drop(child.wait()));
        // Waiting closes the pipe, on which the watchdog kills whatever is left.
        self.watchdog.wait().ok();
    }
}

/// A port that is free now, and that this process has not handed out before.
fn free_port() -> Result<u16> {
    static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    for _ in 0..1000 {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        if HANDED_OUT.lock().insert(port) {
            return Ok(port);
        }
    }
    bail!("no free port is left")
}
