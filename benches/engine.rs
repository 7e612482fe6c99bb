//! Criterion benchmarks of sampling, signatures, shrinking and a forked trial.
//!
//! `STRESSRUN_PYTHON` names the interpreter, and `STRESSRUN_IMPORTS` what its snapshot has loaded.

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use std::env;
use std::process::Command;
use std::time::Duration;
use stressrun::workloads;

const BARE_PYTHON: &str = "
import os, sys, time
began = time.monotonic_ns()
for _ in range(int(sys.argv[1])):
    os.waitpid(os.fork() or os._exit(0), 0)
print(time.monotonic_ns() - began)";

fn logic(criterion: &mut Criterion) {
    let mut sampling = criterion.benchmark_group("sampling");
    for imports in [100, 1000] {
        sampling.throughput(Throughput::Elements(imports as u64));
        sampling
            .bench_function(BenchmarkId::from_parameter(imports), |b| b.iter(workloads::sampling(imports)));
    }
    sampling.finish();
    criterion.bench_function("signatures", |b| b.iter(workloads::signatures()));
    criterion.bench_function("shrinking", |b| b.iter(workloads::shrinking(0.2)));
}

/// `bare` forks and waits as often as its last argument says, and prints the nanoseconds that took.
fn beside_bare(criterion: &mut Criterion, name: &str, target: &[&str], bare: &[&str]) {
    let time_bare = |forks: u64| {
        let printed = Command::new(bare[0]).args(&bare[1..]).arg(forks.to_string()).output().unwrap().stdout;
        Duration::from_nanos(String::from_utf8(printed).unwrap().trim().parse().unwrap())
    };
    let (words, mut trial) = (target.iter().map(|&word| word.into()).collect::<Vec<_>>(), None);
    let mut group = criterion.benchmark_group(format!("fork/{name}"));
    group.sample_size(10).bench_function("bare", |b| b.iter_custom(time_bare));
    group.bench_function("stressrun", |b| b.iter(trial.get_or_insert_with(|| workloads::forking(&words))));
    group.finish();
}

fn forks(criterion: &mut Criterion) {
    let program = concat!(env!("CARGO_TARGET_TMPDIR"), "/fork_loop");
    assert!(Command::new("cc").args(["-O2", "-o", program, "fork_loop.c"]).status().unwrap().success());
    beside_bare(criterion, "c", &[program], &[program]);

    let python = env::var("STRESSRUN_PYTHON").unwrap_or("python3".into());
    let imports = format!("import {}\n", env::var("STRESSRUN_IMPORTS").unwrap_or("json".into()));
    let [script, bare] = ["pass", BARE_PYTHON].map(|rest| imports.clone() + rest);
    beside_bare(criterion, "python", &[&python, "-c", &script], &[&python, "-c", &bare]);
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = logic, forks
}
criterion_main!(benches);
