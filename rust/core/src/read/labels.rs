//! Who wrote a record, by the labels that a shipper gave it.
//!
//! Labels travel as a path, such as `@namespace=ml/@pod=train-0/output.log`. An export's streams and the spool's
//! files are named so, and are then grouped like any other files.

use std::borrow::Cow;
use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

/// The name of a stream that came from no file.
pub const OUTPUT: &str = "output.log";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const LONGEST_PART: usize = 180;
const MOST_FOLDERS: usize = 8;
const SUFFIX_LETTERS: &str = "bcdfghjklmnpqrstvwxz2456789";

/// Where stores and shippers nest their labels.
const NESTS: [&str; 11] = [
    "_source_",
    "labels_",
    "label_",
    "fields_",
    "resource_",
    "attributes_",
    "kubernetes_",
    "k8s_",
    "jsonpayload_",
    "metadata_",
    "result_",
];
/// How the labels that name a job end, the outermost owner's first.
const JOBS: [&str; 7] = [
    "jobset_sigs_k8s_io_jobset_name",
    "training_kubeflow_org_job_name",
    "volcano_sh_job_name",
    "leaderworkerset_sigs_k8s_io_name",
    "ray_io_cluster",
    "batch_kubernetes_io_job_name",
    "slurm_job_id",
];
const LEADER_WORKER_SET: usize = 4;
const RAY: usize = 5;
/// Loki's `job` more often names what collected the logs than what wrote them.
const COLLECTORS: [&str; 14] = [
    "kubernetes",
    "k8s",
    "pods",
    "varlogs",
    "logs",
    "fluent",
    "fluentbit",
    "fluentd",
    "vector",
    "alloy",
    "promtail",
    "journal",
    "docker",
    "unknown",
];

/// An empty field is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Labels {
    pub namespace: String,
    pub job: String,
    /// Keeps streams apart, and names their job if nothing else does.
    pub group: String,
    pub node: String,
    pub pod: String,
    pub uid: String,
    pub container: String,
    /// The container's restart count, or failing that its id.
    pub run: String,
    pub host: String,
    /// A store's own name for the stream.
    pub stream: String,
    pub file: String,
    #[serde(skip)]
    job_rank: usize,
    #[serde(skip)]
    replica_group: String,
    #[serde(skip)]
    service: String,
    /// The record's place in its file, which orders those of one time.
    #[serde(skip)]
    pub offset: Option<i64>,
}

impl Labels {
    pub fn note(&mut self, key: &str, value: &str) {
        let plain = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' };
        let whole: String = key.chars().map(plain).collect();
        let mut key = whole.as_str();
        while let Some(rest) = NESTS.iter().find_map(|it| key.strip_prefix(it)) {
            key = rest;
        }
        let is_of_pod = whole.contains("kubernetes_") || whole.contains("k8s_");
        let field = match key {
            _ if value.is_empty() => return,
            "pod" | "pod_name" | "podname" => &mut self.pod,
            "pod_uid" | "pod_id" => &mut self.uid,
            "namespace" | "namespace_name" | "pod_namespace" => &mut self.namespace,
            "container" | "container_name" | "containername" => &mut self.container,
            "container_restart_count" | "restart_count" => &mut self.run,
            "container_id" | "docker_id" if self.run.is_empty() => &mut self.run,
            "node" | "node_name" | "nodename" | "pod_node_name" | "compute_googleapis_com_resource_name" => {
                &mut self.node
            }
            "host" if is_of_pod => &mut self.node,
            "host" | "host_name" | "hostname" | "_hostname" => &mut self.host,
            "instance" if self.host.is_empty() => &mut self.host,
            "logstreamname" | "_logstream" | "logstream" => &mut self.stream,
            "log_file_name" if self.file.is_empty() => &mut self.file,
            // A program's own logger gives its source file under these names too.
            "filename" | "file" | "path" | "source" | "log_file_path"
                if value.starts_with('/') && !value.contains(".py") =>
            {
                &mut self.file
            }
            "job" if is_telling(value) => &mut self.group,
            "service_name" | "app" if is_telling(value) => &mut self.service,
            "log_offset" | "offset" | "log_file_record_number" => return self.offset = value.parse().ok(),
            "job_name" | "pod_labels_job_name" | "pod_label_job_name" | "pod_job_name" => {
                return self.name_job(JOBS.len() + 1, value);
            }
            _ if key.ends_with("leaderworkerset_sigs_k8s_io_group_index") => &mut self.replica_group,
            _ => {
                let rank = JOBS.iter().position(|it| whole.ends_with(it));
                return rank.into_iter().for_each(|rank| self.name_job(rank + 1, value));
            }
        };
        value.clone_into(field);
    }

    /// Notes every label within `value`, whose own key is `key`.
    pub fn note_all(&mut self, key: &mut String, value: &Value) {
        match value {
            Value::String(text) => self.note(key, text),
            Value::Number(number) => self.note(key, &number.to_string()),
            Value::Object(fields) => {
                let length = key.len();
                for (name, value) in fields {
                    key.extend((length > 0).then_some('_'));
                    key.push_str(name);
                    self.note_all(key, value);
                    key.truncate(length);
                }
            }
            _ => {}
        }
    }

    /// The lowest rank wins, and 0 is for the site's own label.
    pub fn name_job(&mut self, rank: usize, name: &str) {
        if !name.is_empty() && (self.job.is_empty() || rank < self.job_rank) {
            (self.job, self.job_rank) = (name.into(), rank);
        }
    }

    /// Whether it tells more than a host, so that one export could hold several jobs.
    pub fn names_writer(&self) -> bool {
        let own = self.settled();
        [own.pod, own.job, own.group, own.file].iter().any(|it| !it.is_empty())
    }

    fn settled(&self) -> Self {
        let mut own = self.clone();
        if let Some(named) = of_kubelet(&own.file).or_else(|| of_kubelet(&own.stream)) {
            own.file.clear();
            own.run = if own.run.len() > 9 || own.run.is_empty() { named.run } else { own.run };
            own.uid = if named.uid.is_empty() { own.uid } else { named.uid };
            (own.namespace, own.pod, own.container) = (named.namespace, named.pod, named.container);
        }
        if own.job_rank == LEADER_WORKER_SET && !own.replica_group.is_empty() {
            own.job = format!("{}-{}", own.job, own.replica_group);
        }
        // A RayJob makes a new cluster for each try.
        if let Some(job) = without_suffix(&self.job).filter(|_| own.job_rank == RAY) {
            own.job = job.strip_suffix("-raycluster").unwrap_or(job).into();
        }
        if own.pod.is_empty() {
            own.host = if own.host.is_empty() { std::mem::take(&mut own.node) } else { own.host };
            own.node.clear();
            own.group =
                if own.group.is_empty() && own.file.is_empty() { own.service.clone() } else { own.group };
        } else {
            // These are the shipper's.
            own.host.clear();
            own.stream.clear();
        }
        own
    }

    fn fields(&mut self) -> [(&'static str, &mut String); 10] {
        [
            ("namespace", &mut self.namespace),
            ("job", &mut self.job),
            ("group", &mut self.group),
            ("node", &mut self.node),
            ("pod", &mut self.pod),
            ("uid", &mut self.uid),
            ("container", &mut self.container),
            ("run", &mut self.run),
            ("host", &mut self.host),
            ("stream", &mut self.stream),
        ]
    }

    /// A relative path that stays within its folder, whatever the labels hold.
    pub fn path(&self) -> String {
        let (mut own, mut path) = (self.settled(), String::new());
        for (key, value) in own.fields().into_iter().filter(|it| !it.1.is_empty()) {
            _ = write!(path, "@{key}={}/", escaped(value));
        }
        let parts: Vec<&str> = own.file.split('/').filter(|it| !matches!(*it, "" | "." | "..")).collect();
        let (name, folders) = parts.split_last().unwrap_or((&OUTPUT, &[]));
        for folder in &folders[folders.len().saturating_sub(MOST_FOLDERS)..] {
            // No folder may be named like a rotated piece.
            _ = write!(path, "{}/", escaped(folder).replace(".20", "%2E20"));
        }
        path + &escaped(name)
    }

    /// From a path that [`Labels::path`] or a kubelet made. `file` is what follows the labels.
    pub fn of_path(path: &str) -> Option<Self> {
        let (mut own, mut rest) = (Self::default(), None);
        for part in path.split('/') {
            let label = part.strip_prefix('@').and_then(|it| it.split_once('='));
            match label
                .and_then(|(key, value)| Some((own.fields().into_iter().find(|it| it.0 == key)?.1, value)))
            {
                Some((field, value)) => {
                    *field = percent_decode_str(value).decode_utf8_lossy().into_owned();
                    rest = Some(Vec::new());
                }
                None => rest.iter_mut().for_each(|it| it.push(part)),
            }
        }
        rest.map(|rest| Self { file: rest.join("/"), ..own }).or_else(|| of_kubelet(path))
    }
}

fn is_telling(name: &str) -> bool {
    !name.contains('/') && !name.split(['-', '_', '.', ':']).any(|it| COLLECTORS.contains(&it))
}

fn without_suffix(name: &str) -> Option<&str> {
    let (rest, suffix) = name.rsplit_once('-')?;
    (suffix.len() == 5 && suffix.chars().all(|it| SUFFIX_LETTERS.contains(it))).then_some(rest)
}

fn escaped(text: &str) -> String {
    let own: Cow<str> = utf8_percent_encode(text, ESCAPED).into();
    // A name that begins with a dot would be hidden.
    let own = own.strip_prefix('.').map_or_else(|| own.to_string(), |rest| format!("%2E{rest}"));
    match own.get(..LONGEST_PART).filter(|_| own.len() > LONGEST_PART) {
        Some(start) => format!("{start}-{:08x}", xxh3_64(text.as_bytes()) >> 32),
        None => own,
    }
}

/// `<namespace>_<pod>_<uid>/<container>/<restarts>.log`, or the link to it, `<pod>_<namespace>_<container>-<id>.log`.
fn of_kubelet(path: &str) -> Option<Labels> {
    let is_id = |text: &str, least| {
        text.len() >= least && text.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-')
    };
    let mut parts = path.rsplit('/');
    let stem = parts.next()?.rsplit_once(".log")?.0;
    let (namespace, pod, uid, container, run) = if stem.parse::<u32>().is_ok() {
        let container = parts.next()?;
        let [namespace, pod, uid] = parts.next()?.split('_').collect::<Vec<_>>()[..] else { return None };
        (is_id(uid, 32) || (parts.next() == Some("pods") && !uid.is_empty())).then_some(())?;
        (namespace, pod, uid, container, stem)
    } else {
        // CloudWatch's streams are named for the link's whole path, with dots.
        let (rest, id) = stem.rsplit("var.log.containers.").next()?.rsplit_once('-')?;
        let [pod, namespace, container] = rest.split('_').collect::<Vec<_>>()[..] else { return None };
        (namespace, pod, "", container, Some(id).filter(|it| is_id(it, 64))?)
    };
    let [namespace, pod, uid, container, run] = [namespace, pod, uid, container, run].map(String::from);
    Some(Labels { namespace, pod, uid, container, run, ..Labels::default() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(labels: &[(&str, &str)]) -> String {
        let mut own = Labels::default();
        labels.iter().for_each(|(key, value)| own.note(key, value));
        own.path()
    }

    #[test]
    fn the_outermost_owner_names_the_job() {
        let labels = [
            ("k8s.job.name", "llm-node-0"),
            ("k8s.pod.labels.jobset.sigs.k8s.io/jobset-name", "llm"),
            ("kubernetes_labels_batch.kubernetes.io/job-name", "llm-node-0"),
            ("k8s.pod.name", "llm-node-0-1-bcdfg"),
            ("host.name", "shipper"),
        ];
        assert_eq!(path(&labels), "@job=llm/@pod=llm-node-0-1-bcdfg/output.log");
    }

    #[test]
    fn a_kubelets_path_gives_the_pod_and_its_run() {
        let labels = [("filename", "/var/log/pods/ml_a-0_17/main/2.log"), ("job", "ml/a")];
        assert_eq!(path(&labels), "@namespace=ml/@pod=a-0/@uid=17/@container=main/@run=2/output.log");
    }

    #[test]
    fn no_label_leads_out_of_the_folder() {
        let own = path(&[("pod", "../../x"), ("file", "/../.ssh/../keys")]);
        assert_eq!(own, "@pod=%2E.%2F..%2Fx/%2Essh/keys");
        assert_eq!(Labels::of_path(&own).unwrap().pod, "../../x");
    }
}
