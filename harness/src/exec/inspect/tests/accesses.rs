//! Which instructions count as shared accesses, and which functions are searched.

use super::support::Built;
use crate::exec::inspect::Inspector;

const SOURCE: &str = "
    int getpid(void);
    static int counter;
    static __thread int own __attribute__((tls_model(\"initial-exec\")));
    static void fourth(void) { counter = 4; }
    static void third(void) { counter = 3; fourth(); }
    static void second(void) { __sync_fetch_and_add(&counter, 1); third(); }
    void first(void) { counter = 1; second(); }
    static int callback(void) { return counter; }
    int entry(void (*run)(void *)) {
        int local = 1.5 * (long)run;
        own = local;
        first();
        run(callback);
        getpid();
        return counter;
    }";

#[test]
fn shared_accesses_are_listed_nearest_first() {
    for linkage in ["-fplt", "-fno-plt"] {
        let flags = [
            "-shared",
            "-fPIC",
            "-O0",
            "-fno-omit-frame-pointer",
            linkage,
        ];
        let library = Built::new(SOURCE, &flags);
        let mut inspector = Inspector::default();
        let accesses = inspector.shared_accesses(library.name(), library.symbol("entry").start);
        let found: Vec<_> = accesses
            .iter()
            .map(|access| {
                let function = inspector.describe(library.name(), access.next).function;
                (function.unwrap(), access.writes, access.atomic)
            })
            .collect();
        let expected = [
            ("entry", false, false),
            ("first", true, false),
            ("callback", false, false),
            ("second", true, true),
            ("third", true, false),
        ];
        assert_eq!(found, expected.map(|(name, w, a)| (name.to_owned(), w, a)));
    }
}
