//! Azure's errors, classified by what to do about them.

use std::time::Duration;

use serde_json::Value;

use crate::conditions::reason;

/// Takes the place of a secret in a message.
pub const REMOVED: &str = "[data removed]";
const MAX_MESSAGE_BYTES: usize = 2048;
/// A run of base64 this long is taken for bootstrap data or a signature, and removed from a message.
const MIN_BLOB_CHARS: usize = 100;
const MAX_NESTING: usize = 16;
/// Azure's error codes by class, separated by white space.
const CODES: [(Class, &str); 9] = [
    (Class::Quota, "QuotaExceeded PublicIPCountLimitReached"),
    (Class::Throttled, "TooManyRequests SubscriptionRequestsThrottled TenantRequestsThrottled"),
    (
        Class::NotFound,
        "ResourceNotFound ResourceGroupNotFound ParentResourceNotFound NotFound DeploymentNotFound
         RoleAssignmentNotFound",
    ),
    (
        Class::Capacity,
        "AllocationFailed ZonalAllocationFailed OverconstrainedAllocationRequest
         OverconstrainedZonalAllocationRequest SkuNotAvailable SpotPriceGreaterThanProvidedMaxPrice SubnetIsFull",
    ),
    (
        Class::Conflict,
        "PreconditionFailed PreconditionFailedEtagMismatch OperationPreempted AnotherOperationInProgress
         CanceledAndSupersededDueToAnotherOperation RetryableError RetryableErrorDueToAnotherOperation
         ReferencedResourceNotProvisioned ResourceGroupBeingDeleted NicReservedForAnotherVm DeploymentActive NicInUse
         PrincipalNotFound InUseSubnetCannotBeDeleted InUseNetworkSecurityGroupCannotBeDeleted
         InUseRouteTableCannotBeDeleted PublicIPAddressCannotBeDeleted",
    ),
    (Class::Authentication, "ExpiredAuthenticationToken InvalidAuthenticationToken InvalidAuthenticationTokenTenant"),
    (
        Class::Forbidden,
        "AuthorizationFailed LinkedAuthorizationFailed RequestDisallowedByPolicy MissingSubscriptionRegistration
         SubscriptionNotFound ScopeLocked",
    ),
    (Class::Transient, "InternalServerError InternalExecutionError InternalOperationError"),
    (
        Class::Invalid,
        "InvalidParameter InvalidRequestContent PropertyChangeNotAllowed PlatformImageNotFound GalleryImageNotFound
         ImageNotFound VMMarketplaceInvalidInput MarketplacePurchaseEligibilityFailed OSProvisioningTimedOut
         VMExtensionProvisioningError",
    ),
];

/// What to do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    NotFound,
    /// Another writer came first, or a dependency is still in use. Read again and plan again.
    Conflict,
    Throttled,
    /// A passing fault. A write may have been applied all the same.
    Transient,
    Quota,
    Capacity,
    Authentication,
    /// Needs a role, a policy exemption or a registration.
    Forbidden,
    /// Will fail again until something is changed.
    Invalid,
}

impl Class {
    /// Whether the same request is likely to succeed later, with nothing changed.
    pub fn is_retriable(self) -> bool {
        matches!(self, Self::Throttled | Self::Transient)
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Error {
    pub class: Class,
    /// Azure's deepest code, or one of the provider's own reasons.
    pub code: String,
    /// Azure's message, made safe to show: it has no signed URL and no encoded data.
    pub message: String,
    pub status: Option<u16>,
    pub retry_after: Option<Duration>,
    /// The resource that the error is about, if that is known.
    pub resource: Box<str>,
    /// False if Azure has said only that an operation failed.
    pub has_cause: bool,
}

impl Error {
    pub fn new(class: Class, code: &str, message: impl AsRef<str>) -> Self {
        let (code, message) = (scrub(code), scrub(&without_extension_output(code, message.as_ref())));
        let has_cause = code != "DeploymentFailed";
        Self { class, code, message, status: None, retry_after: None, resource: Box::default(), has_cause }
    }

    pub fn invalid(message: impl AsRef<str>) -> Self {
        Self::new(Class::Invalid, reason::INVALID_SPEC, message)
    }

    pub fn unexpected(message: impl AsRef<str>) -> Self {
        Self::new(Class::Transient, reason::UNEXPECTED_REPLY, message)
    }

    /// Reads an error reply, or with status 200 the body of a failed operation.
    pub fn from_body(status: u16, header_code: Option<&str>, body: &[u8]) -> Self {
        let mut causes = Vec::new();
        let is_whole = match serde_json::from_slice(body) {
            Ok(tree) => collect(&tree, 0, &mut causes),
            Err(error) => !error.to_string().starts_with("recursion limit"),
        };
        // The deepest cause is the most specific. The sort is stable, so the first of equally deep causes wins.
        causes.sort_by_key(|cause| std::cmp::Reverse(cause.depth));
        let is_unexplained = causes.is_empty() && header_code.is_none();
        if causes.is_empty() {
            let code = header_code.map_or_else(|| format!("HTTP{status}"), str::to_owned);
            causes.push(Cause { depth: 0, code, message: format!("Azure answered {status} without a description") });
        }
        let known = causes.iter().find_map(|cause| Some((cause, classify(&cause.code, &cause.message, status)?)));
        let (cause, class) = known.unwrap_or(match by_status(status) {
            // A reply without any error code is damaged or comes from a proxy, so a retry may well succeed.
            Class::Invalid if is_unexplained => (&causes[0], Class::Transient),
            class => (&causes[0], class),
        });
        // A throttle's own message is a JSON document, and some causes have none.
        let is_readable = |cause: &&Cause| !cause.message.is_empty() && !cause.message.starts_with('{');
        let message = &Some(cause).filter(is_readable).or(causes.iter().find(is_readable)).unwrap_or(cause).message;
        let mut error = Self { status: Some(status), ..Self::new(class, &cause.code, message) };
        if !is_whole {
            error.message += &format!(" (causes nested more than {MAX_NESTING} deep were not read)");
        }
        error
    }

    /// Whether a read has shown that the resource does not exist. A proxy's bare 404 shows no such thing.
    pub fn is_absent(&self) -> bool {
        self.status == Some(404) && self.class == Class::NotFound
    }

    /// Whether a write was refused because a set's instances use too many models. Azure has no error code for that.
    pub fn is_model_limit(&self) -> bool {
        self.message.contains("limit of 10 models")
    }

    pub fn without_cause(state: &str) -> Self {
        Self { has_cause: false, ..Self::new(Class::Transient, state, "Azure gave no cause") }
    }

    /// Says which resource the error is about.
    #[must_use]
    pub fn about(mut self, what: &str) -> Self {
        (self.message, self.resource) = (format!("{what}: {}", self.message), what.into());
        self
    }
}

struct Cause {
    depth: usize,
    code: String,
    message: String,
}

/// Gathers the causes that are nested in `node`. Returns false if some were too deep to read.
fn collect(node: &Value, depth: usize, causes: &mut Vec<Cause>) -> bool {
    if depth > MAX_NESTING {
        return false;
    }
    let message = node["message"].as_str().unwrap_or_default();
    if let Some(code) = node["code"].as_str().filter(|code| !code.is_empty()) {
        causes.push(Cause { depth, code: code.to_owned(), message: message.to_owned() });
    }
    let embedded = message.starts_with('{').then(|| serde_json::from_str::<Value>(message).ok()).flatten();
    let details = node["details"].as_array().into_iter().flatten();
    let mut is_whole = true;
    for inner in [node.get("error"), node.get("innererror"), embedded.as_ref()].into_iter().flatten().chain(details) {
        is_whole &= collect(inner, depth + 1, causes);
    }
    is_whole
}

fn classify(code: &str, message: &str, status: u16) -> Option<Class> {
    let message = message.to_lowercase().replace(' ', "");
    let is_about_cores = message.contains("coresquota") || message.contains("lowprioritycores");
    match code {
        "OperationNotAllowed" if is_about_cores => Some(Class::Quota),
        "OperationNotAllowed" if status == 429 => Some(Class::Throttled),
        "InvalidParameter" if message.contains("notanactivevirtualmachinescalesetvm") => Some(Class::Conflict),
        _ => CODES.iter().find(|(_, codes)| codes.split_whitespace().any(|it| it == code)).map(|(class, _)| *class),
    }
}

fn by_status(status: u16) -> Class {
    match status {
        401 => Class::Authentication,
        403 => Class::Forbidden,
        412 => Class::Conflict,
        429 => Class::Throttled,
        408 | 500.. => Class::Transient,
        _ => Class::Invalid,
    }
}

/// Azure quotes all that a failed extension has printed, which can hold any secret. We keep its name and exit status.
fn without_extension_output(code: &str, message: &str) -> String {
    let name = message.split_once("processing extension '").and_then(|(_, rest)| rest.split('\'').next());
    if name.is_none() && !code.starts_with("VMExtension") && !message.contains("[stdout]") {
        return message.to_owned();
    }
    let is_name =
        |name: &&str| name.len() <= 80 && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let name = name.filter(is_name).map_or("an extension".to_owned(), |name| format!("extension {name}"));
    let status =
        ["exit status", "exit code"].iter().filter_map(|words| message.split_once(words)).find_map(|(_, rest)| {
            let digits = rest.trim_start_matches([' ', '=', ':', '\'']).trim_start_matches("of: '");
            digits.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok()
        });
    let status = status.map(|status| format!(" with exit status {status}")).unwrap_or_default();
    format!("{name} failed{status}; `capvmss logs` shows its output")
}

/// A message without signed URLs and encoded data.
fn scrub(message: &str) -> String {
    let is_encoded = |c: char| c.is_ascii_alphanumeric() || "+/=".contains(c);
    let words = message.split_whitespace().map(|word| match word.split_once('?') {
        Some((url, _)) if url.contains("://") => format!("{url}?[query removed]"),
        // A resource ID has dots or hyphens between runs of such characters.
        _ if word.split(|c| !is_encoded(c)).any(|run| run.len() >= MIN_BLOB_CHARS && !run.contains("/providers/")) => {
            REMOVED.to_owned()
        }
        _ => word.to_owned(),
    });
    let mut message = words.collect::<Vec<_>>().join(" ");
    message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
    message
}
