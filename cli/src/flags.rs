//! The manager's flags.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use url::Url;

const MIN_PERIOD: Duration = Duration::from_secs(1);
const MAX_PERIOD: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Args)]
pub struct ManagerFlags {
    /// Work only in this namespace. Empty means all.
    #[arg(long, default_value = "", hide_default_value = true)]
    pub namespace: String,

    /// Work only on objects with this value in the label cluster.x-k8s.io/watch-filter.
    #[arg(long, default_value = "", hide_default_value = true)]
    pub watch_filter: String,

    /// How often a settled object is compared with Azure.
    #[arg(long, default_value = "10m", value_parser = period)]
    pub sync_period: Duration,

    /// How long a pool's instance may be failed or stopped before it is replaced.
    #[arg(long, default_value = "5m", value_parser = period)]
    pub repair_grace_period: Duration,

    /// How long a pool's instance may take to become a Node before it is replaced.
    #[arg(long, default_value = "20m", value_parser = period)]
    pub node_join_timeout: Duration,

    /// How long an operation in Azure is waited for, before other work goes on and a delete is forced.
    #[arg(long, default_value = "30m", value_parser = period)]
    pub operation_timeout: Duration,

    /// The longest that a size, zone or priority is avoided after Azure has refused it.
    #[arg(long, default_value = "23h", value_parser = period)]
    pub max_block_duration: Duration,

    /// How old a pool's VM, NIC or disk that no object accounts for must be before it is deleted.
    #[arg(long, default_value = "15m", value_parser = period)]
    pub sweep_grace_period: Duration,

    /// How many objects of each kind are worked on at once.
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    pub concurrency: u16,

    /// Where to serve /healthz and /readyz.
    #[arg(long, default_value = ":9440", value_parser = listen_address)]
    pub health_addr: SocketAddr,

    /// How much to log: error, warn, info, debug or trace.
    #[arg(long, default_value = "info")]
    pub log_level: tracing::Level,

    /// The subscription of an AzureCluster that names none.
    #[arg(long, env = "AZURE_SUBSCRIPTION_ID", default_value = "", hide_default_value = true)]
    pub azure_subscription_id: String,

    /// The service account token that a WorkloadIdentity signs in with.
    #[arg(
        long,
        env = "AZURE_FEDERATED_TOKEN_FILE",
        default_value = "/var/run/secrets/azure/tokens/azure-identity-token"
    )]
    pub azure_federated_token_file: PathBuf,

    /// Sign in here, whichever cloud a cluster names.
    #[arg(long, env = "AZURE_AUTHORITY_HOST", value_parser = https_url, requires = "azure_resource_manager_endpoint")]
    pub azure_authority_host: Option<Url>,

    /// Call Resource Manager here, whichever cloud a cluster names.
    #[arg(long, env = "AZURE_RESOURCE_MANAGER_ENDPOINT", value_parser = https_url, requires = "azure_authority_host")]
    pub azure_resource_manager_endpoint: Option<Url>,

    /// Ask for tokens for this audience, whichever cloud a cluster names.
    #[arg(long, env = "AZURE_RESOURCE_MANAGER_AUDIENCE")]
    pub azure_resource_manager_audience: Option<String>,

    /// Read prices here. By default only the public cloud has them, and not with a custom Resource Manager endpoint.
    #[arg(long, env = "AZURE_RETAIL_PRICES_ENDPOINT", value_parser = https_url)]
    pub azure_retail_prices_endpoint: Option<Url>,

    /// A PEM file of further certificate authorities to trust for Azure.
    #[arg(long, env = "AZURE_CA_FILE")]
    pub azure_ca_file: Option<PathBuf>,

    /// Ask for a managed identity's tokens here, and not at the instance metadata service.
    #[arg(long, env = "AZURE_IMDS_ENDPOINT")]
    pub azure_imds_endpoint: Option<Url>,
}

fn period(text: &str) -> Result<Duration, String> {
    let period = text.parse::<jiff::SignedDuration>().ok().and_then(|period| Duration::try_from(period).ok());
    period
        .filter(|period| (MIN_PERIOD..=MAX_PERIOD).contains(period))
        .ok_or_else(|| "give a duration from 1s to 720h, such as 10m".to_owned())
}

/// As in Go programs, `:9440` means every interface.
fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let address = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.to_owned() };
    address.parse().map_err(|_| "give an address such as :9440 or 127.0.0.1:9440".to_owned())
}

fn https_url(text: &str) -> Result<Url, String> {
    Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https")
        .ok_or_else(|| "give a URL that starts with https://".to_owned())
}
