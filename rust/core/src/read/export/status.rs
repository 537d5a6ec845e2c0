//! Makes a line of each container's run in `kubectl get pods -o json`, and of each Job that has failed.
//!
//! The line is a stream of its pod, and so finds its job as a log does. `jobs/pod_status.py` reads it.

use std::fmt::Write;

use serde_json::Value;

use super::entry::Entry;
use crate::read::labels::Labels;

const FILE: &str = "pod-status";
const LONGEST_MESSAGE: usize = 160;

/// `None` if it is no pod or Job.
pub fn entries(item: &Value, line: u64) -> Option<Vec<Entry>> {
    let (about, spec, status) = (&item["metadata"], &item["spec"], &item["status"]);
    let name = about["name"].as_str()?;
    let mut labels = Labels::default();
    labels.note_all(&mut "k8s_pod_labels".into(), &about["labels"]);
    // A label says more than an owner, which may itself be owned.
    let is_job = |it: &&Value| text(&it["kind"]).ends_with("Job");
    listed(&about["ownerReferences"])
        .filter(is_job)
        .for_each(|it| labels.name_job(usize::MAX, text(&it["name"])));
    (labels.namespace, labels.file) = (text(&about["namespace"]).into(), FILE.into());
    labels.group.clear();
    if item["kind"] == "Job" {
        labels.name_job(usize::MAX, name);
        let failure = condition(status, &["Failed", "FailureTarget"]).map(|end| {
            let word = if end["reason"] == "DeadlineExceeded" { "stopped" } else { "reason" };
            let time = text(&end["lastTransitionTime"]);
            let facts =
                [("job", name), ("state", "failed"), (word, text(&end["reason"])), ("finished", time)];
            entry(labels, &facts, text(&end["message"]), line)
        });
        return Some(failure.into_iter().collect());
    }
    let containers = spec["containers"].as_array()?;
    (labels.pod, labels.uid) = (name.into(), text(&about["uid"]).into());
    labels.node = text(&spec["nodeName"]).into();
    let has_failed = |it: &&Value| {
        ["state", "lastState"]
            .iter()
            .any(|key| it[key]["terminated"]["exitCode"].as_i64().is_some_and(|it| it != 0))
    };
    // Until an init container has ended well, it is all that has run.
    let is_unready = status["phase"] == "Pending" || status["phase"] == "Failed";
    let blocking = listed(&status["initContainerStatuses"]).filter(|it| is_unready && has_failed(it));
    let own = containers.iter().map(|it| {
        (
            it,
            listed(&status["containerStatuses"])
                .find(|own| own["name"] == it["name"])
                .unwrap_or(&Value::Null),
        )
    });
    let runs =
        own.chain(blocking.map(|it| (it, it))).flat_map(|(spec, own)| runs(&labels, status, spec, own, line));
    Some(runs.collect())
}

fn runs(pod: &Labels, status: &Value, spec: &Value, own: &Value, line: u64) -> Vec<Entry> {
    let resources =
        ["limits", "requests"].into_iter().filter_map(|it| spec["resources"][it].as_object()).flatten();
    let gpus =
        resources.filter(|it| it.0.ends_with("/gpu")).map(|it| it.1.to_string().replace('"', "")).next();
    let disruption = condition(status, &["DisruptionTarget", "TerminationTarget"]);
    let stop = Some(status).filter(|it| it["reason"].is_string()).or(disruption).unwrap_or(&Value::Null);
    let (restarts, last) = (own["restartCount"].as_u64().unwrap_or(0), &own["lastState"]["terminated"]);
    let (running, ended) = (&own["state"]["running"], &own["state"]["terminated"]);
    let run = |number: u64, state: &Value, word: &str, stop: &Value| {
        let code = state["exitCode"].as_i64().map(|it| it.to_string()).unwrap_or_default();
        let since = disruption.filter(|_| stop.is_object()).map_or("", |it| text(&it["lastTransitionTime"]));
        let facts = [
            ("pod", pod.pod.as_str()),
            ("container", text(&spec["name"])),
            ("state", word),
            ("stopped", text(&stop["reason"])),
            ("reason", text(&state["reason"])),
            ("exit", &code),
            ("gpus", gpus.as_deref().unwrap_or_default()),
            ("started", text(&state["startedAt"])),
            ("finished", state["finishedAt"].as_str().unwrap_or(since)),
            ("disrupted", since),
        ];
        let mut labels = pod.clone();
        (labels.container, labels.run) = (text(&spec["name"]).into(), number.to_string());
        entry(labels, &facts, text(&stop["message"]), line)
    };
    let current = match (running.is_object(), ended.is_object()) {
        (true, _) => run(restarts, running, "running", stop),
        (_, true) => run(restarts, ended, "ended", stop),
        // It waits to be started again, and the count does not hold that yet.
        _ if last.is_object() => return vec![run(restarts, last, "ended", stop)],
        _ => run(
            restarts,
            &own["state"]["waiting"],
            if status["phase"] == "Failed" { "failed" } else { "waiting" },
            stop,
        ),
    };
    let before = restarts.checked_sub(1).filter(|_| last.is_object());
    before.map(|it| run(it, last, "restarted", &Value::Null)).into_iter().chain([current]).collect()
}

fn entry(labels: Labels, facts: &[(&str, &str)], message: &str, line: u64) -> Entry {
    let mut text = String::from("Kubernetes status:");
    for (key, value) in facts.iter().filter(|it| !it.1.is_empty()) {
        _ = write!(text, " {key}={}", value.replace(char::is_whitespace, "_"));
    }
    if !message.is_empty() {
        text.extend(" - ".chars().chain(message.chars().filter(|it| !it.is_control()).take(LONGEST_MESSAGE)));
    }
    Entry::of_text(text.as_bytes(), line, labels)
}

fn condition<'a>(status: &'a Value, kinds: &[&str]) -> Option<&'a Value> {
    listed(&status["conditions"]).find(|it| it["status"] == "True" && kinds.contains(&text(&it["type"])))
}

fn listed(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn is_status(entry: &Entry) -> bool {
    entry.labels.file == FILE
}
