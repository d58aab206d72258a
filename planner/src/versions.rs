//! Compares Kubernetes versions by their three numbers. A suffix such as `+rke2r1` is left aside.

fn numbers(version: &str) -> Option<[u64; 3]> {
    let mut parts = version.trim_start_matches('v').split(['.', '-', '+']).map(|part| part.parse().ok());
    Some([parts.next()??, parts.next()??, parts.next()??])
}

/// False if either cannot be read.
pub fn differ(one: &str, other: &str) -> bool {
    numbers(one).zip(numbers(other)).is_some_and(|(one, other)| one != other)
}

/// A pool's version that is above the control plane's. A kubelet must not be newer than an API server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Skew {
    wanted: String,
    control_plane: String,
}

impl Skew {
    /// While the control plane is being upgraded, the oldest of its versions counts.
    pub fn between(wanted: &str, control_plane: &[String]) -> Option<Self> {
        let (oldest, name) = control_plane.iter().filter_map(|version| Some((numbers(version)?, version))).min()?;
        (numbers(wanted)? > oldest).then(|| Self { wanted: wanted.to_owned(), control_plane: name.clone() })
    }
}

impl std::fmt::Display for Skew {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { wanted, control_plane } = self;
        write!(
            f,
            "the pool's version {wanted} is above the control plane's {control_plane}; upgrade the control plane first"
        )
    }
}
