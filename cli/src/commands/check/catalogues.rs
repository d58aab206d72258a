//! Where the VM sizes to check against come from.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use capvmss_api::size::Catalogue;
use capvmss_services::Azure;

use crate::commands::azure::{self, AzureFlags, SkuFile};

pub struct Catalogues<'a> {
    flags: &'a AzureFlags,
    source: Source,
}

enum Source {
    None,
    File(SkuFile, HashMap<String, Arc<Catalogue>>),
    Azure(Box<Azure>),
}

impl<'a> Catalogues<'a> {
    pub fn new(file: Option<&Path>, asks_azure: bool, flags: &'a AzureFlags) -> Result<Self> {
        let source = match file {
            Some(path) => Source::File(SkuFile::read(path)?, HashMap::new()),
            None if asks_azure => Source::Azure(Box::new(flags.connect()?)),
            None => Source::None,
        };
        Ok(Self { flags, source })
    }

    pub fn has_source(&self) -> bool {
        !matches!(self.source, Source::None)
    }

    pub fn default_subscription(&self) -> Option<&'a str> {
        self.flags.subscription().ok()
    }

    pub async fn of(
        &mut self,
        environment: &str,
        subscription: Option<&str>,
        location: &str,
    ) -> Result<Option<Arc<Catalogue>>> {
        match &mut self.source {
            Source::None => Ok(None),
            Source::File(file, known) => {
                if !known.contains_key(location) {
                    known.insert(location.to_owned(), Arc::new(file.catalogue(location)?));
                }
                Ok(known.get(location).cloned())
            }
            Source::Azure(client) => {
                let subscription = subscription.map_or_else(|| self.flags.subscription(), Ok)?;
                let arm = self.flags.client(client, environment)?;
                client.catalogue(&arm, subscription, location).await.map(Some).map_err(azure::explain)
            }
        }
    }
}
