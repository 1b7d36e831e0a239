//! The checks that the specs of a set and of a source share. Each `field` is a path below `spec`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;

use crate::api::rules::message;

pub fn require(holds: bool, field: &str, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(invalid(field, rule)) }
}

pub fn parse_selector(field: &str, selector: LabelSelector) -> Result<Selector, String> {
    selector.try_into().map_err(|_| invalid(field, message::SELECTOR))
}

pub fn invalid(field: &str, rule: &str) -> String {
    format!("spec.{field}: {rule}")
}
