use super::*;
use crate::{
    contract::{EventKind, Reason},
    testing::key,
};

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1000 + seconds)
}

fn edit(name: &str, functions: &[&str]) -> Edit {
    Edit {
        kind: "Package",
        object: key(name),
        action: Action::Updated,
        fields: vec!["spec.deployment.literal".into()],
        managers: vec!["kubectl".into()],
        functions: functions.iter().map(|function| key(function)).collect(),
        may_replace_pods: true,
        written_at: None,
    }
}

fn event(function: &str, seconds: u64) -> Event {
    Event { time: at(seconds), ..Event::new(EventKind::Started, Reason::new("first_call", "first call")) }
        .of(&key(function), Some("pod"))
}

/// Each change with the pods that it replaced, and each event's function.
fn listed(history: &History, name: Option<&str>) -> Vec<String> {
    let filter = Filter { name: name.map(str::to_owned), versions: true, ..Filter::default() };
    let describe = |entry: HistoryEntry| match entry.item {
        HistoryItem::Change(change) => {
            let pods = change.replaced_pods.describe(5, |(_, pod)| pod.clone());
            format!("{}{} [{pods}]", change.object.name, if change.is_late { " late" } else { "" })
        }
        HistoryItem::Event(event) => event.function.unwrap().1,
    };
    history.page(&Query { filter, size: 10_000, after: None }, None).rows.into_iter().map(describe).collect()
}

#[test]
fn replaced_pods_go_to_the_last_batch_that_named_their_function_and_a_listing_has_only_its_own() {
    let mut history = History::new(at(0));
    for batch in [vec![edit("earlier", &["f"])], vec![edit("shared", &["f", "g"]), edit("own", &["f"])]] {
        history.begin_batch();
        batch.iter().for_each(|edit| history.record_edit(at(1), edit));
    }
    history.begin_batch();
    for function in ["f", "g", "g"] {
        history.record_replaced(&key(function), || vec![PodName::new(format!("pod-{function}")).unwrap()]);
    }
    history.record_event(&event("g:g-v1", 2));
    assert_eq!(listed(&history, None), ["earlier []", "shared [pod-f, pod-g]", "own [pod-f]", "g:g-v1"]);
    assert_eq!(listed(&history, Some("g")), ["shared [pod-g]", "g:g-v1"]);
    assert_eq!(listed(&history, Some("shared")), ["shared [pod-f, pod-g]"]);
}

#[test]
fn the_next_executor_adds_only_the_writes_that_nobody_saw() {
    let mut first = History::new(at(0));
    first.record_edit(at(98), &edit("seen", &[]));
    let stored = StoredHistory::decode(&first.to_stored(at(100)).encode(usize::MAX).unwrap()).unwrap();
    let mut next = History::new(at(110));
    next.restore(stored);
    for (name, written) in [("old", 50), ("seen", 98), ("missed", 105), ("new", 110)] {
        next.record_edit(at(111), &Edit { written_at: Some(at(written)), ..edit(name, &[]) });
    }
    assert_eq!(listed(&next, None), ["seen []", "missed late []", "new []"]);
}

#[test]
fn events_push_out_no_change_and_what_is_stored_fits_its_limit() {
    let mut history = History::new(at(0));
    (0..MAX_CHANGES + 5).for_each(|number| history.record_edit(at(1), &edit(&format!("p{number}"), &["f"])));
    (0..MAX_EVENTS + 5).for_each(|_| history.record_event(&event(&format!("f{}", fastrand::u64(..)), 2)));
    let all = listed(&history, None);
    assert_eq!((all.len(), &*all[0]), (MAX_CHANGES + MAX_EVENTS, "p5 []"));

    let bytes = history.to_stored(at(3)).encode(10_000).unwrap();
    let stored = StoredHistory::decode(&bytes).unwrap();
    assert!(bytes.len() <= 10_000 && stored.entries.last().unwrap().id == history.last_id);

    let many = Vec::from_iter((0..MAX_NAMES / 2).map(|number| key(&format!("f{number}"))));
    (0..3).for_each(|_| history.record_edit(at(4), &Edit { functions: many.clone(), ..edit("wide", &[]) }));
    assert_eq!(listed(&history, Some("f7")), ["wide []"; 2]);
}
