//! A program without threads may load a library that starts some. Before glibc 2.34, libpthread then
//! arrives after the shim.

use crate::support::{Sandbox, items};

const MAIN: &str = r#"
#include <dlfcn.h>
int main(void) { return ((int (*)(void))dlsym(dlopen("./plugin.so", RTLD_NOW), "work"))(); }"#;

const PLUGIN: &str = r#"
#include <pthread.h>
#include <semaphore.h>
static sem_t done;
static void *post(void *unused) { sem_post(&done); return 0; }
int work(void) {
    pthread_t thread;
    return sem_init(&done, 0, 0) || pthread_create(&thread, 0, post, 0) || sem_wait(&done) || pthread_join(thread, 0);
}"#;

#[test]
fn a_library_that_brings_its_own_threads_runs_under_the_shim() {
    let sandbox = Sandbox::new().with("main.c", MAIN).with("plugin.c", PLUGIN);
    sandbox.program("cc", &["-o", "main", "main.c", "-ldl"]).exits(0);
    sandbox.program("cc", &["-shared", "-fPIC", "-pthread", "-o", "plugin.so", "plugin.c"]).exits(0);
    let summary = sandbox.hunt("--iters 150 --vary timing", &["--", "./main"]).exits(0).json();
    assert_eq!((summary["trials"].as_u64(), items(&summary["artefacts"])), (Some(150), &[][..]));
}
