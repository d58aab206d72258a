//! Log lines on standard error, as text or JSON.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::{LogFlags, LogFormat};

pub fn start(flags: &LogFlags) {
    let level = match flags.v {
        None => flags.log_level,
        Some(..=3) => Level::INFO,
        Some(_) => Level::DEBUG,
    };
    // Libraries stay quiet at every level, as they log request bodies and signed URLs.
    let targets = Targets::new().with_target("capvmss", level).with_default(Level::ERROR);
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
    let lines = match flags.logging_format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(targets).init();
}
