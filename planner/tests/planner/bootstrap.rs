//! Telling an edit of the bootstrap config from all else that rewrites its data, and comparing versions.

use capvmss_api::BootstrapChanges::{self, Ignore, Roll};
use capvmss_api::record::Record;
use capvmss_planner::bootstrap::{ConfigRead, Edits, Observation};
use capvmss_planner::versions::{self, Skew};
use serde_json::json;

/// The flag in the config, the data but for its token, and the number of that token.
type Reading = (&'static str, &'static str, u32);

/// After each reading: `-` for the first revision, `?` while an edit is pending, and `!` for another revision.
fn play(is_renewed: bool, policy: BootstrapChanges, readings: &[Reading]) -> String {
    let mut record = Record::default();
    let read = |(flag, data, token): &Reading| {
        let token = format!("{token:06}.0123456789abcdef");
        let discovery = if is_renewed { json!({"bootstrapToken": {"token": token}}) } else { json!({}) };
        let spec = json!({"joinConfiguration": {"flag": flag, "discovery": discovery}});
        let mut edits = Edits::of(&record, "workers", None);
        edits.review(&Observation::new("v1", spec, format!("{data} token: {token}").as_bytes()), policy);
        edits.store_in(&mut record);
        [(edits.is_pending(), '?'), (edits.mark().is_empty(), '-')].iter().find(|it| it.0).map_or('!', |it| it.1)
    };
    readings.iter().map(read).collect()
}

#[test]
fn an_edit_counts_once_the_data_has_it_and_undoing_it_brings_the_first_revision_back() {
    let readings = [("a", "A", 1), ("b", "A", 1), ("b", "B", 2), ("b", "B", 3), ("a", "B", 3), ("a", "A", 4)];
    assert_eq!(play(true, Roll, &readings), "-?!!?-");
    assert_eq!(play(true, Ignore, &readings), "------");
}

#[test]
fn a_new_token_a_newer_cluster_api_and_an_edit_that_is_undone_in_time_change_nothing() {
    assert_eq!(play(true, Roll, &[("a", "A", 1), ("a", "A", 2), ("a", "A in a new layout", 3)]), "---");
    assert_eq!(play(true, Roll, &[("a", "A", 1), ("b", "A", 1), ("a", "A", 1), ("a", "A", 2)]), "-?--");
}

#[test]
fn a_rewrite_that_began_before_the_edit_is_not_taken_for_it_and_an_edit_without_effect_ends() {
    assert_eq!(play(true, Roll, &[("a", "A", 1), ("b", "A", 1), ("b", "A", 2), ("b", "B", 3)]), "-??!");
    assert_eq!(play(true, Roll, &[("a", "A", 1), ("b", "A", 1), ("b", "A", 2), ("b", "A", 3)]), "-??-");
    // The data that differs was written for the first edit, and lacks the second.
    assert_eq!(play(true, Roll, &[("a", "A", 1), ("b", "A", 1), ("c", "B", 2), ("c", "C", 3)]), "-??!");
}

#[test]
fn data_that_is_never_renewed_has_an_edit_only_if_it_changes() {
    assert_eq!(play(false, Roll, &[("a", "A", 1), ("b", "A", 1), ("b", "A", 1)]), "-??");
    assert_eq!(play(false, Roll, &[("a", "A", 1), ("b", "B", 1)]), "-!");
}

#[test]
fn a_lost_record_takes_the_edit_from_the_scale_sets_revision() {
    assert_eq!(Edits::of(&Record::default(), "workers", Some("v1-0123.abcd")).mark(), "abcd");
}

#[test]
fn a_pool_waits_only_while_some_control_plane_machine_is_older() {
    let waits =
        |wanted, all: &[&str]| Skew::between(wanted, &Vec::from_iter(all.iter().map(|it| it.to_string()))).is_some();
    assert!(waits("v1.35.0", &["v1.35.0", "v1.34.3"]) && waits("v1.34.10", &["v1.34.9+rke2r1"]));
    assert!(!waits("v1.34.3", &["v1.34.3"]) && !waits("v1.33.9", &["v1.34.0"]) && !waits("v1.35.0", &[]));
    assert!(versions::differ("v1.34.2", "v1.34.3") && !versions::differ("v1.34.3+rke2r1", "1.34.3"));
}

#[test]
fn a_pending_edit_holds_replacements_unless_it_is_ignored_or_its_config_may_not_be_read() {
    let found = |flag| ConfigRead::Found(Observation::new("v1", json!({"flag": flag}), b"data"));
    let mut edits = Edits::default();
    let mut follow = |read, policy| {
        let (pending, warnings) = edits.follow(("KubeadmConfig", "workers"), &read, policy);
        (pending.is_some(), warnings.reason() == "FieldNotApplied")
    };
    assert_eq!(follow(found("a"), Roll), (false, false));
    assert_eq!(follow(found("b"), Roll), (true, false));
    assert_eq!(follow(ConfigRead::Failed("the API server answers 500".into()), Roll), (true, true));
    assert_eq!(follow(ConfigRead::Forbidden, Roll), (false, true));
    assert_eq!(follow(ConfigRead::Forbidden, Ignore), (false, false));
    assert_eq!(follow(found("b"), Ignore), (false, false));
}
