//! The Retail Prices API, for the sizes of the catalogue.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    catalogue::{self, Size},
    compute::Priority,
    error::{ArmError, ArmResult},
    faults::Effect,
    json::Json,
    message::{Reply, Request},
    world::World,
};

const API_VERSIONS: [&str; 2] = ["2021-10-01-preview", "2023-01-01-preview"];
const SPOT_SHARE: f64 = 0.25;
const LOW_PRIORITY_SHARE: f64 = 0.2;
const WINDOWS_LICENCE_PER_CORE: f64 = 0.046;
const RESERVED_YEAR_HOURS: f64 = 0.6 * 8760.0;

/// The names that a filter can use, each with the field of an item that it compares.
const FILTER_FIELDS: [(&str, &str); 9] = [
    ("armRegionName", "armRegionName"),
    ("armSkuName", "armSkuName"),
    ("currencyCode", "currencyCode"),
    ("meterName", "meterName"),
    ("priceType", "type"),
    ("productName", "productName"),
    ("serviceFamily", "serviceFamily"),
    ("serviceName", "serviceName"),
    ("skuName", "skuName"),
];

#[derive(Default)]
pub struct Prices {
    /// By the lower-case name of the size, and by whether it is the Spot price. `None` takes a price off the list.
    changed: HashMap<(String, bool), Option<f64>>,
    pub requests: u64,
}

impl Prices {
    pub fn set(&mut self, size: &str, priority: Priority, hourly: Option<f64>) {
        self.changed.insert((size.to_ascii_lowercase(), priority == Priority::Spot), hourly);
    }

    fn hourly(&self, size: &Size, priority: Priority) -> Option<f64> {
        let is_spot = priority == Priority::Spot;
        match self.changed.get(&(size.name().to_ascii_lowercase(), is_spot)) {
            Some(changed) => *changed,
            None if is_spot && !size.supports("LowPriorityCapable") => None,
            None => catalogue::list_price(size.name()).map(|price| if is_spot { price * SPOT_SHARE } else { price }),
        }
    }

    /// The Linux prices of a size are neither its first rows nor its last, so that a client must tell them apart.
    fn items(&self, size: &Size) -> Vec<Value> {
        let (regular, spot) = (self.hourly(size, Priority::Regular), self.hourly(size, Priority::Spot));
        let low = regular.filter(|_| size.supports("LowPriorityCapable")).map(|price| price * LOW_PRIORITY_SHARE);
        let licence = size.limit("vCPUs").unwrap_or_default() as f64 * WINDOWS_LICENCE_PER_CORE;
        let rows = [
            ("Consumption", " Windows", "", regular.map(|price| price + licence)),
            ("Consumption", " Windows", " Spot", spot.map(|price| price + licence * SPOT_SHARE)),
            ("Consumption", "", "", regular),
            ("Consumption", "", " Spot", spot),
            ("Consumption", "", " Low Priority", low),
            ("Consumption", " Windows", " Low Priority", low.map(|price| price + licence * LOW_PRIORITY_SHARE)),
            ("Reservation", "", "", regular.map(|price| price * RESERVED_YEAR_HOURS)),
        ];
        let short_name = size.name().trim_start_matches("Standard_").replace('_', " ");
        let series = size.family().trim_start_matches("standard").trim_end_matches("Family").trim();
        let item = |(kind, system, offer, price): (&str, &str, &str, Option<f64>)| {
            let price = (price? * 1e6).round() / 1e6;
            Some(json!({
                "currencyCode": "USD",
                "tierMinimumUnits": 0.0,
                "retailPrice": price,
                "unitPrice": price,
                "armRegionName": size.location(),
                "meterName": format!("{short_name}{offer}"),
                "productName": format!("Virtual Machines {series} Series{system}"),
                "skuName": format!("{short_name}{offer}"),
                "serviceName": "Virtual Machines",
                "serviceFamily": "Compute",
                "unitOfMeasure": "1 Hour",
                "type": kind,
                "isPrimaryMeterRegion": true,
                "armSkuName": size.name(),
            }))
        };
        rows.into_iter().filter_map(item).collect()
    }
}

/// The field and value of each `name eq 'value'` that `and` joins.
fn conditions(filter: &str) -> Option<Vec<(&'static str, &str)>> {
    let conditions = filter.split(" and ").map(|text| {
        let (name, value) = text.trim().split_once(" eq ")?;
        let (_, field) = FILTER_FIELDS.iter().find(|(known, _)| *known == name)?;
        Some((*field, value.strip_prefix('\'')?.strip_suffix('\'').filter(|value| !value.contains('\''))?))
    });
    conditions.collect()
}

impl World {
    pub fn serve_prices(&mut self, request: &Request) -> ArmResult<Reply> {
        self.prices.requests += 1;
        self.faults.refuse(request)?;
        let invalid = |name: &str| ArmError::bad_request("BadRequest", format!("Invalid value for {name}."));
        if request.parameter("api-version").is_some_and(|version| !API_VERSIONS.contains(&version)) {
            return Err(invalid("api-version"));
        }
        let skip: usize = request.parameter("$skip").map_or(Ok(0), str::parse).map_err(|_| invalid("$skip"))?;
        let conditions =
            request.parameter("$filter").map_or(Some(vec![]), conditions).ok_or_else(|| invalid("$filter"))?;
        let region = conditions.iter().find(|(field, _)| *field == "armRegionName").map(|(_, region)| *region);

        let is_empty = self.faults.fire(request, |effect| matches!(effect, Effect::EmptyPage)).is_some();
        let items = self.catalogue.sizes(region).flat_map(|size| self.prices.items(&size));
        let mut rest = items.filter(|it| conditions.iter().all(|(field, value)| it[field].text() == *value)).skip(skip);
        let page: Vec<Value> = rest.by_ref().take(if is_empty { 0 } else { self.settings.page_size.max(1) }).collect();
        let next = (is_empty || rest.next().is_some()).then(|| {
            let query = url::form_urlencoded::Serializer::new(String::new())
                .extend_pairs(request.query.iter().filter(|(name, _)| !name.eq_ignore_ascii_case("$skip")))
                .append_pair("$skip", &(skip + page.len()).to_string())
                .finish();
            format!("{}{}?{query}", request.origin(&self.origin), request.path)
        });
        Ok(Reply::ok(json!({
            "BillingCurrency": "USD",
            "CustomerEntityId": "Default",
            "CustomerEntityType": "Retail",
            "Count": page.len(),
            "Items": page,
            "NextPageLink": next,
        })))
    }
}
