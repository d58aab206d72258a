//! Reads a pool's bootstrap config and its data, so that the planner can follow an edit from one to the other.

use std::sync::Arc;

use capvmss_api::Problems;
use capvmss_planner::bootstrap::{ConfigRead, Edits, Observation};
use capvmss_services::compute::LiveSet;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::Pool;
use super::desired::Desired;
use crate::capi::{MachinePool, Reference};
use crate::runtime::ReconcileError;

#[derive(Default)]
pub(super) struct BootstrapReader {
    /// The last read, and the Secret that it was taken with.
    last: Option<(Arc<Secret>, ConfigRead)>,
}

impl BootstrapReader {
    /// Brings the record and the pending edits up to date. Returns a problem if the config may not be read.
    pub async fn follow(
        &mut self,
        pool: &Pool<'_>,
        machine_pool: &MachinePool,
        desired: &mut Desired,
        live: Option<&LiveSet>,
    ) -> Result<Problems, ReconcileError> {
        let (secret, mut warnings) = (machine_pool.bootstrap_secret(), Problems::default());
        let mut edits = Edits::of(&desired.record, secret, live.and_then(LiveSet::revision).as_deref());
        if let Some(config) = &machine_pool.spec.template.spec.bootstrap.config_ref {
            let policy = pool.object.spec.strategy.rolling_update.bootstrap_changes.unwrap_or_default();
            let read = self.read(pool, config, secret).await?;
            let (pending, problems) = edits.follow((&config.kind, &config.name), &read, policy);
            desired.pending_edits.extend(pending);
            warnings = problems;
        }
        edits.store_in(&mut desired.record);
        Ok(warnings)
    }

    /// The config is read between two reads of the data that agree. Otherwise a rewrite could seem to have come
    /// before an edit that it followed, or the reverse.
    async fn read(&mut self, pool: &Pool<'_>, config: &Reference, secret: &str) -> Result<ConfigRead, ReconcileError> {
        let ctx = pool.ctx;
        let Some(secret) = ctx.secret(ctx.namespace, secret).await? else { return Ok(ConfigRead::Unrelated) };
        let has_news = ctx.has_news_of(config);
        let read = match self.last.take().filter(|(earlier, _)| !has_news && Arc::ptr_eq(earlier, &secret)) {
            Some((_, read)) => read,
            None => Self::read_now(pool, config, &secret).await?,
        };
        self.last = (!matches!(read, ConfigRead::Failed(_))).then(|| (secret, read.clone()));
        Ok(read)
    }

    async fn read_now(pool: &Pool<'_>, config: &Reference, secret: &Secret) -> Result<ConfigRead, ReconcileError> {
        let (ctx, name) = (pool.ctx, secret.name_any());
        let config = match ctx.bootstrap_config(config).await {
            Err(kube::Error::Api(status)) if status.is_forbidden() => return Ok(ConfigRead::Forbidden),
            Err(kube::Error::Api(status)) => {
                return Ok(ConfigRead::Failed(format!("the API server answers {}", status.code)));
            }
            config => config?.filter(|config| config.data["status"]["dataSecretName"] == name),
        };
        let Some((config, data)) = config.zip(secret.data.as_ref().and_then(|data| data.get("value"))) else {
            return Ok(ConfigRead::Unrelated);
        };
        if ctx.uncached_secret(ctx.namespace, &name).await?.is_none_or(|again| again.data != secret.data) {
            return Err(ReconcileError::Stale(format!("Secret {name} has been rewritten")));
        }
        let api_version = config.types.as_ref().map_or("", |types| &types.api_version);
        Ok(ConfigRead::Found(Observation::new(api_version, config.data["spec"].clone(), &data.0)))
    }
}
