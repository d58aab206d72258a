//! Reads traffic that others recorded from real Azure, in the formats of vcrpy and go-vcr.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, Result};
use serde_json::Value;
use url::Url;

use crate::json::Json;

pub struct Recording {
    /// The file's name, without its extension.
    pub name: String,
    /// Only those with ARM.
    pub exchanges: Vec<Exchange>,
}

pub struct Exchange {
    /// Its position in the file, from 0.
    pub number: usize,
    pub method: String,
    pub url: Url,
    pub if_match: Option<String>,
    pub request_body: String,
    pub status: u16,
    /// The reply's, by lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Recording {
    /// Reads every `*/*.yaml` of a folder, in the order of their paths.
    pub fn read_all(folder: &Path) -> Result<Vec<Self>> {
        let mut files = vec![];
        for source in folder.read_dir()?.flatten().filter(|entry| entry.path().is_dir()) {
            files.extend(source.path().read_dir()?.flatten().map(|entry| entry.path()));
        }
        files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
        files.sort();
        files.iter().map(|file| Self::read(file).with_context(|| format!("reading {}", file.display()))).collect()
    }

    fn read(file: &Path) -> Result<Self> {
        let cassette: Value = serde_saphyr::from_str(&std::fs::read_to_string(file)?)?;
        let mut exchanges =
            cassette["interactions"].items().iter().enumerate().map(Exchange::read).collect::<Result<Vec<_>>>()?;
        exchanges.retain(|exchange| exchange.url.host_str() == Some("management.azure.com"));
        Ok(Self { name: file.file_stem().unwrap_or_default().to_string_lossy().into(), exchanges })
    }

    /// The later requests that ask about the operation which `write` started, up to the next that reuses its ID.
    pub fn polls_of<'a>(&'a self, write: &'a Exchange) -> impl Iterator<Item = &'a Exchange> {
        let operation = write.started_operation();
        let later = self.exchanges.iter().filter(|other| other.number > write.number);
        later
            .take_while({
                let operation = operation.clone();
                move |other| operation.is_some() && other.started_operation() != operation
            })
            .filter(move |other| other.is_poll() && operation_id(&other.url) == operation)
    }
}

impl Exchange {
    fn read((number, interaction): (usize, &Value)) -> Result<Self> {
        let (request, response) = (&interaction["request"], &interaction["response"]);
        let status = response["code"].as_u64().or(response["status"]["code"].as_u64()).context("no status")?;
        Ok(Self {
            number,
            method: request["method"].text().into(),
            url: request["url"].as_str().unwrap_or(request["uri"].text()).parse()?,
            if_match: headers(request).remove("if-match"),
            request_body: request["body"].text().into(),
            status: status.try_into()?,
            headers: headers(response),
            body: response["body"].as_str().unwrap_or(response["body"]["string"].text()).into(),
        })
    }

    /// The reply's body, or null if that is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    /// Such as `microsoft.network/virtualnetworks/subnets`. An action counts as a child type, and a list ends in `/`.
    pub fn resource_type(&self) -> String {
        let path = self.url.path().trim_end_matches('/').to_lowercase();
        let (namespace, rest) = match path.rsplit_once("/providers/") {
            Some((_, resource)) => resource.split_once('/').unwrap_or((resource, "")),
            None => ("microsoft.resources", path.splitn(4, '/').nth(3).unwrap_or_default()),
        };
        let types: Vec<&str> = rest.split('/').step_by(2).collect();
        let is_list = self.method == "GET" && rest.split('/').count() % 2 == 1;
        format!("{namespace}/{}{}", types.join("/"), if is_list { "/" } else { "" })
    }

    pub fn is_poll(&self) -> bool {
        let resource_type = self.resource_type();
        ["/locations/operations", "/operationresults", "/operationstatuses"]
            .iter()
            .any(|it| resource_type.ends_with(it))
    }

    /// Whether it polls the URL in `Location`, and not that in `Azure-AsyncOperation`.
    pub fn polls_location(&self) -> bool {
        self.resource_type().ends_with("/operationresults") || self.url.query_pairs().any(|(name, _)| name == "monitor")
    }

    fn started_operation(&self) -> Option<String> {
        let url = self.headers.get("azure-asyncoperation").or(self.headers.get("location"))?;
        operation_id(&url.parse().ok()?).filter(|_| self.method != "GET")
    }
}

fn operation_id(url: &Url) -> Option<String> {
    url.path_segments()?.next_back().map(Into::into)
}

fn headers(message: &Value) -> BTreeMap<String, String> {
    let headers = message["headers"].as_object().into_iter().flatten();
    headers.map(|(name, values)| (name.to_ascii_lowercase(), values[0].text().into())).collect()
}
