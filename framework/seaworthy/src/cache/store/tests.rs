//! Orders of events, replies and lists that a live test cannot bring about at will.

use k8s_openapi::api::core::v1::ConfigMap;

use super::*;
use crate::cache::{ReadBy, Wake};

fn store() -> Store {
    Store::new(Projection::of::<ConfigMap>(), &BTreeSet::new())
}

fn entry(name: &str, uid: &str, version: u64) -> Entry {
    let json = format!(
        r#"{{"metadata":{{"name":"{name}","uid":"{uid}","resourceVersion":"{version}"}}}}"#
    );
    Entry::new(
        &serde_json::from_str(&json).unwrap(),
        &Projection::of::<ConfigMap>(),
        "test",
        false,
        &Default::default(),
    )
}

fn versions(store: &Store) -> Vec<u64> {
    store
        .select(&Topic::All)
        .iter()
        .map(|entry| entry.version)
        .collect()
}

#[test]
fn a_late_event_does_not_undo_a_write() {
    let mut store = store();
    store.replied(entry("a", "1", 7));
    store.watched(entry("a", "1", 5));
    assert_eq!(versions(&store), [7]);
}

#[test]
fn an_overtaken_change_wakes_the_owner_that_it_took_the_child_from() {
    struct Versions(parking_lot::Mutex<Vec<u64>>);
    impl Wake for Versions {
        fn changed(&self, _: &ObjectKey, version: u64, _: ReadBy) {
            self.0.lock().push(version);
        }
    }
    let woken = Arc::new(Versions(Default::default()));
    let owner = Topic::Owner("owner".into());
    let mut store = store();
    let reader = Subscriber::new(woken.clone(), "owner".into(), ReadBy::Pass);
    store.subscribe(TopicHash::of(&owner), &reader);
    let mut restored = entry("a", "1", 7);
    restored.filed_under = [owner].into();
    store.replied(restored);
    store.watched(entry("a", "1", 6));
    assert_eq!(*woken.0.lock(), [7, 6]);
}

#[test]
fn a_late_reply_does_not_revive_a_deleted_object() {
    let mut store = store();
    store.watched(entry("a", "1", 5));
    store.watched_removal(&"a".into(), "1", 6);
    store.replied(entry("a", "1", 5));
    assert!(versions(&store).is_empty());
}

#[test]
fn a_late_event_does_not_undo_a_deletion() {
    let mut store = store();
    store.watched(entry("a", "1", 5));
    store.replied_removal(&"a".into(), "1");
    store.watched(entry("a", "1", 6));
    assert!(versions(&store).is_empty());
    store.watched_removal(&"a".into(), "1", 7);
    assert!(store.slots.is_empty() && store.keys.is_empty());
}

#[test]
fn a_late_deletion_does_not_remove_a_successor() {
    let mut store = store();
    store.watched(entry("a", "1", 5));
    store.replied_removal(&"a".into(), "1");
    store.replied(entry("a", "2", 9));
    store.watched_removal(&"a".into(), "1", 7);
    assert_eq!(versions(&store), [9]);
}

#[test]
fn a_list_drops_what_it_lacks_but_not_what_was_written_meanwhile() {
    let mut store = store();
    store.watched(entry("a", "1", 5));
    store.watched(entry("b", "2", 6));
    store.begin_list(None);
    store.replied(entry("b", "2", 10));
    store.replied(entry("c", "3", 11));
    store.listed(entry("b", "2", 8));
    store.end_list(None);
    assert_eq!(versions(&store), [10, 11]);
}

#[test]
fn what_was_written_and_deleted_just_before_a_list_does_not_linger() {
    let mut store = store();
    store.begin_list(None);
    store.replied(entry("a", "1", 100));
    store.listed(entry("b", "2", 50));
    store.end_list(None);
    store.watching_from(None, 102);
    assert_eq!(versions(&store), [50]);
}

#[test]
fn a_list_from_a_restored_etcd_replaces_higher_versions() {
    let mut store = store();
    store.watched(entry("a", "1", 500));
    store.begin_list(None);
    store.listed(entry("a", "1", 20));
    store.end_list(None);
    store.replied(entry("a", "1", 21));
    assert_eq!(versions(&store), [21]);
}

#[test]
fn a_list_from_a_restored_etcd_replaces_another_state_of_the_same_version() {
    let mut store = store();
    store.watched(entry("a", "1", 20));
    store.begin_list(None);
    store.listed(entry("a", "2", 20));
    store.end_list(None);
    assert_eq!(&*store.get(&"a".into()).unwrap().uid, "2");
}

fn in_namespace(namespace: &str, version: u64) -> Entry {
    let mut entry = entry("a", namespace, version);
    entry.key = (namespace, "a").into();
    entry
}

fn store_of_two_namespaces() -> Store {
    let listed = BTreeSet::from(["one", "two"].map(str::to_owned));
    Store::new(Projection::of::<ConfigMap>(), &listed)
}

#[test]
fn the_list_of_one_namespace_drops_nothing_of_another() {
    let mut store = store_of_two_namespaces();
    store.watched(in_namespace("one", 5));
    store.replied(in_namespace("two", 6));
    store.begin_list(Some("one"));
    store.end_list(Some("one"));
    store.watching_from(Some("one"), 9);
    assert_eq!(versions(&store), [6]);
}

#[test]
fn a_write_is_seen_though_the_watch_of_another_namespace_is_past_it() {
    let mut store = store_of_two_namespaces();
    store.watched(in_namespace("one", 9));
    store.replied(in_namespace("two", 6));
    assert_eq!(versions(&store), [9, 6]);
}
