//! Chooses the requests of the manager that meet a fault, and counts the faults.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use armsim::Effect;
use parking_lot::Mutex;
use rand::prelude::*;
use sandbox::Fate;
use tokio::sync::Notify;

use crate::support::*;

/// What a request can be about. Any other, such as a poll, counts for the cluster.
pub const SUBJECTS: [&str; 6] = ["uniform", "flexible", "placed", "direct", "deployed", "control-plane"];
/// The share of requests that a sample disturbs.
const SAMPLE_RATE: f64 = 0.08;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Crash,
    CrashAndWipe,
    LostReply,
    Throttle,
    ServerError,
    PreconditionFailed,
    TimeoutAfterEffect,
    TimeoutBeforeEffect,
    CutBody,
    MalformedBody,
    ExpiredToken,
    ApiServerRestart,
}

use Kind::*;

pub const KINDS: [Kind; 12] = [
    Crash,
    CrashAndWipe,
    LostReply,
    Throttle,
    ServerError,
    PreconditionFailed,
    TimeoutAfterEffect,
    TimeoutBeforeEffect,
    CutBody,
    MalformedBody,
    ExpiredToken,
    ApiServerRestart,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    AzureRead,
    AzureWrite,
    KubernetesWrite,
}

impl Call {
    pub fn to_azure(method: &str) -> Self {
        if method == "GET" { Self::AzureRead } else { Self::AzureWrite }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Scheme {
    Nothing,
    /// Every request that this can befall meets it, except one that repeats an earlier one.
    Every(Kind),
    Sample {
        seed: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit {
    pub kind: Kind,
    pub call: Call,
    pub step: &'static str,
    pub subject: &'static str,
}

pub struct Saboteur {
    state: Mutex<State>,
    pub has_work: Notify,
}

struct State {
    scheme: Scheme,
    /// `None` while the manager is left in peace.
    step: Option<&'static str>,
    seen: HashSet<String>,
    random: StdRng,
    /// The kinds that a sample uses next, so that each gets its turn.
    deck: Vec<Kind>,
    /// A crash or restart that the test has yet to carry out.
    due: Option<Kind>,
    hits: BTreeMap<Hit, usize>,
}

enum Verdict {
    Pass,
    /// The manager counts as dead from the write after which it crashes, so nothing more of it gets through.
    Dead,
    Hit(Kind),
}

fn error(status: u16, code: &str, retry_after: Option<u64>) -> Effect {
    Effect::Error { status, code: code.into(), message: "Injected.".into(), retry_after }
}

impl Kind {
    /// What it does to a request to Azure.
    pub fn effect(self) -> Option<Effect> {
        Some(match self {
            Crash | CrashAndWipe | LostReply => Effect::LostReply,
            Throttle => error(429, "TooManyRequests", Some(1)),
            ServerError => error(500, "InternalServerError", None),
            PreconditionFailed => error(412, "PreconditionFailed", None),
            TimeoutAfterEffect => Effect::Timeout { applied: true, after_ms: None },
            TimeoutBeforeEffect => Effect::Timeout { applied: false, after_ms: None },
            CutBody => Effect::CutBody,
            MalformedBody => Effect::MalformedBody,
            ExpiredToken | ApiServerRestart => return None,
        })
    }

    fn can_befall(self, call: Call) -> bool {
        match self {
            Crash | CrashAndWipe | LostReply => call != Call::AzureRead,
            PreconditionFailed | ApiServerRestart => call == Call::AzureWrite,
            ServerError => true,
            _ => call != Call::KubernetesWrite,
        }
    }
}

impl Saboteur {
    pub fn install(sandbox: &Sandbox, scheme: Scheme) -> Result<Arc<Self>> {
        let random = StdRng::seed_from_u64(if let Scheme::Sample { seed } = scheme { seed } else { 0 });
        let (seen, deck, hits) = Default::default();
        let state = Mutex::new(State { scheme, step: None, seen, random, deck, due: None, hits });
        let saboteur = Arc::new(Self { state, has_work: Notify::new() });

        let this = saboteur.clone();
        sandbox.proxy()?.intercept(move |method, path, body| {
            match this.judge(Call::KubernetesWrite, method, path, body) {
                Verdict::Pass => Fate::Pass,
                Verdict::Dead | Verdict::Hit(ServerError) => Fate::Refuse,
                Verdict::Hit(_) => Fate::LoseReply,
            }
        });
        let this = saboteur.clone();
        sandbox.armsim().intercept(move |azure, request| {
            let page = if request.parameter("$skiptoken").is_some() { ", a later page" } else { "" };
            let (method, path) = (request.method.as_str(), format!("{}{page}", request.path));
            match this.judge(Call::to_azure(method), method, &path, &request.body) {
                Verdict::Pass => None,
                Verdict::Dead => Some(error(503, "ServiceUnavailable", None)),
                Verdict::Hit(ExpiredToken) => {
                    azure.expire_tokens();
                    None
                }
                Verdict::Hit(kind) => kind.effect(),
            }
        });
        Ok(saboteur)
    }

    pub fn begin(&self, step: Option<&'static str>) {
        let mut state = self.state.lock();
        state.step = step;
        state.seen.clear();
    }

    pub fn due(&self) -> Option<Kind> {
        self.state.lock().due
    }

    pub fn carried_out(&self) {
        self.state.lock().due = None;
    }

    pub fn hits(&self) -> BTreeMap<Hit, usize> {
        self.state.lock().hits.clone()
    }

    fn judge(&self, call: Call, method: &str, path: &str, body: &[u8]) -> Verdict {
        let mut state = self.state.lock();
        if matches!(state.due, Some(Crash | CrashAndWipe)) {
            return Verdict::Dead;
        }
        let Some(step) = state.step.filter(|_| state.due.is_none()) else { return Verdict::Pass };
        let body = essence(serde_json::from_slice(body).unwrap_or_default(), path.ends_with("/events")).to_string();
        let named_in = |text: &str| SUBJECTS.into_iter().find(|subject| text.contains(&format!("-{subject}")));
        let subject = named_in(path).or_else(|| named_in(&body)).unwrap_or("cluster");
        // A restart takes seconds, and most writes are over by then.
        let point = match state.scheme {
            Scheme::Every(ApiServerRestart) => format!("{call:?} {subject}"),
            _ => format!("{method} {path} {body}"),
        };
        let is_new = state.seen.insert(point);
        if is_new && call == Call::AzureWrite {
            // The read that is to show this write is no repeat of the one before it.
            state.seen.remove(&format!("GET {} null", path.trim_end_matches("/delete")));
        }
        let Some(kind) = is_new.then(|| state.choose(call)).flatten() else { return Verdict::Pass };
        *state.hits.entry(Hit { kind, call, step, subject }).or_default() += 1;
        if [Crash, CrashAndWipe, ApiServerRestart].contains(&kind) {
            state.due = Some(kind);
            self.has_work.notify_one();
        }
        Verdict::Hit(kind)
    }
}

impl State {
    fn choose(&mut self, call: Call) -> Option<Kind> {
        match self.scheme {
            Scheme::Nothing => None,
            Scheme::Every(kind) => kind.can_befall(call).then_some(kind),
            Scheme::Sample { .. } => {
                if self.deck.is_empty() {
                    // One restart of the API server is all that a sample has time for.
                    self.deck =
                        KINDS.into_iter().filter(|kind| *kind != ApiServerRestart || self.hits.is_empty()).collect();
                    self.deck.shuffle(&mut self.random);
                }
                let rate = if call == Call::AzureWrite { 4.0 * SAMPLE_RATE } else { SAMPLE_RATE };
                let next = self.deck.iter().position(|kind| kind.can_befall(call))?;
                self.random.random_bool(rate).then(|| self.deck.remove(next))
            }
        }
    }
}

/// A body without what differs when the same write is made again.
fn essence(body: Value, is_event: bool) -> Value {
    match body {
        Value::Object(mut members) => {
            members.retain(|name, _| name != "resourceVersion" && !(is_event && name == "metadata"));
            members.into_iter().map(|(name, member)| (name, essence(member, false))).collect()
        }
        Value::Array(list) => list.into_iter().map(|item| essence(item, false)).collect(),
        Value::String(words) => {
            let is_time = |word: &&str| word.trim_end_matches([':', ',']).parse::<jiff::Timestamp>().is_ok();
            words.split(' ').filter(|word| !is_time(word)).collect::<Vec<_>>().join(" ").into()
        }
        other => other,
    }
}
