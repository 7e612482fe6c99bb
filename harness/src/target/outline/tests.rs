//! Outlines small scripts with each interpreter under test.

use std::sync::LazyLock;

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| test_interpreters().remove(0));

fn steps(source: &str) -> Vec<Step> {
    outline(&PYTHON, source.as_bytes(), "app.py").unwrap().steps
}

/// Outlines many scripts in one launch, by calling the module once for each.
fn outline_all(python: &Path, scripts: &[String]) -> Vec<Vec<Step>> {
    let each = "import json; print(json.dumps([module.reply(s.encode(), 99)['outline']['steps'] for s in json.load(sys.stdin)]))";
    let mut command = Command::new(python);
    command.args(["-I", "-S", "-c", &LOADER.replace("module.main()", each), ""]);
    let stdout = feed(command.args(MODULES.as_flattened()), &scripts);
    serde_json::from_slice(&stdout).unwrap()
}

fn feed(command: &mut Command, input: &impl Serialize) -> Vec<u8> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&serde_json::to_vec(input).unwrap()).unwrap();
    file.rewind().unwrap();
    let output = command.stdin(file).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn precedes(steps: &[Step], early: usize, late: usize) -> bool {
    steps[late].after.iter().any(|&step| step == early || precedes(steps, early, step))
}

/// In these scripts the two steps that start on a line marked `#!` may swap.
const FREE: &[&str] = &[
    "import a #!\nimport b #!",
    "import a.b #!\nimport a.c #!",
    "import a\na.load() #!\nimport b #!",
    "import a #!\nprint(1) #!",
    "import a #!\ndef f(): a.x #!",
    "import a #!\nf = lambda: a.x #!",
    "import a #!\nclass C: #!\n  @property\n  def f(self): a.x",
    "import a #!\ndef f(a): a.x\nf(1) #!",
    "import a #!\n[a for a in ()] #!",
    "import a.b #!\ndef f(): import a.c\nf() #!",
    "import a #!\nimport b #!\ndef f(): import a, b\nf()",
    "import sys\nprint(sys.argv[1], sys.path) #!\nimport a #!",
    "import os\nos.environ.get('A') #!\nimport a #!",
    "open('data').read() #!\nimport a #!",
    "assert 1 + 1 == 2 #!\nimport a #!",
    "def f(): return locals()\nf() #!\nimport a #!",
    "print(1) #!\ntry: #!\n  import a\nexcept ImportError:\n  a = None",
    "import sys\nprint(1) #!\nif sys.platform == 'linux': #!\n  import a",
    "import ctypes, os\np = os.path.join('.', 'a')\nx = ctypes.CDLL(p) #!\nctypes.cdll.LoadLibrary('b') #!",
    "from importlib import import_module as m\nm('a') #!\n__import__('b') #!",
    "s = '# stressrun: keep' #!\nimport a #!",
    "x = 1 # stressrun: keep\nimport a #!\nimport b #!",
];

/// In these they may not.
const BOUND: &[&str] = &[
    "print(1) #!\nprint(2) #!",
    "'doc' #!\nimport a #!",
    "from __future__ import annotations #!\nimport a #!",
    "import a.b #!\nimport a.c\na.x #!",
    "import a\nfrom a.b import c #!\na.b.d #!",
    "import a as x #!\nimport b as x #!",
    "import a #!\ndel a #!",
    "open('f') #!\nfrom a import open #!",
    "import a #!\ndef f(): g()\ndef g(): a.x\nf() #!",
    "import a #!\ndef f(): import a\npool.map(f) #!",
    "from a import b #!\ndef f(): import a.b as c\nThread(target=f).start() #!",
    "import a #!\ndef f(x=a.y): pass #!",
    "import a #!\ndef f(x: a.T): pass #!",
    "import a #!\nclass C: x = a.y #!",
    "import a #!\n@register #!\ndef f(): a.x",
    "def f(): a.x\nt = Thread(target=f)\nimport a #!\nt.start() #!",
    "g = (a.x for _ in 'x')\nimport a #!\nnext(g) #!",
    "def f():\n  global a\n  a = 1\nf()\nf() #!\nimport a #!",
    "from a import * #!\nimport b #!",
    "import a #!\nprint(globals()) #!",
    "import a #!\neval('a') #!",
    "import sys\nimport a #!\n'a' in sys.modules #!",
    "import sys as s\ns.path.insert(0, '.') #!\nimport a #!",
    "import sys\np = sys.path\nimport a #!\np += ['.'] #!",
    "from os import environ\nimport a #!\nenviron['A'] = '1' #!",
    "from os import *\nchdir('/') #!\nimport a #!",
    "import os\ndef f(): g()\ndef g(): os.chdir('..')\nf()\nf() #!\nimport a #!",
    "import os\nclass C:\n  def go(self): os.chdir('..')\nc = C()\nc.go() #!\nimport a #!",
    "import matplotlib as m\nm.use('agg') #!\nimport a #!",
    "from gevent import monkey\nmonkey.patch_all() #!\nimport a #!",
    "__lazy_modules__ = ['a'] #!\nimport a #!",
    "import b\nb.flag = 1 #!\nimport a #!",
    "f = open('a.py', 'w')\nf.close() #!\nimport a #!",
    "import subprocess\np = subprocess.Popen('make')\np.wait() #!\nimport a #!",
    "if old: raise SystemExit #!\nimport a #!",
    "import b\nb.init() #!\nif b.ready: import a #!",
    "c = {}\nc['x'] = 1 #!\nif c: import a #!",
    "print(1) #!\nif __name__ == '__main__': import a #!",
    "import a #!\n# stressrun: keep\nx = 1\nimport b #!",
];

#[test]
fn pairs_swap_only_when_that_is_safe() {
    let scripts: Vec<_> = FREE.iter().chain(BOUND).map(|s| s.to_string()).collect();
    for python in test_interpreters() {
        for (index, steps) in outline_all(&python, &scripts).iter().enumerate() {
            let script = &scripts[index];
            let lines: Vec<_> = script.lines().collect();
            let marked = |&i: &usize| lines[steps[i].line as usize - 1].ends_with("#!");
            let pair: Vec<_> = (0..steps.len()).filter(marked).collect();
            let bound = precedes(steps, pair[0], pair[1]);
            assert_eq!(bound, index >= FREE.len(), "{python:?}:\n{script}");
        }
    }
}

#[test]
fn steps_keep_their_text_and_lines() {
    let source = b"# coding: latin-1\r\n# /// script\r\n# dependencies = []\r\n# ///\r\n\
        '\xe9'; import a.b, c as d\r\x0cx = 1 + \\\n 2; from p.q import r, s;\n\
        @ \\\n f\ndef g():\n\tpass # end";
    let expected = [
        (5, "'é'", StepKind::Docstring, ""),
        (5, "import a.b", StepKind::Import, "a.b"),
        (5, "import c as d", StepKind::Import, "c"),
        (6, "x = 1 + \\\n 2", StepKind::Statement, ""),
        (7, "from p.q import r, s", StepKind::Import, "p.q"),
        (8, "@ \\\n f\ndef g():\n\tpass", StepKind::Statement, ""),
    ];
    for python in test_interpreters() {
        let outline = outline(&python, source, "app.py").unwrap();
        assert_eq!(outline.header, "# /// script\n# dependencies = []\n# ///");
        assert_eq!(outline.steps.len(), expected.len());
        for (step, expected) in outline.steps.iter().zip(expected) {
            let found = (step.line, &*step.source, step.kind, &*step.modules.concat());
            assert_eq!(found, expected, "{python:?}");
        }
    }
    assert_eq!(steps("\u{feff}é = 1; y")[1].source, "y");
    assert!(steps("").is_empty());
}

#[test]
fn uses_are_sole_binders_of_sure_reads() {
    let steps = steps("import a, b, c.d, c.e\nx = a.f() or b.g()\nif x: b.h()\nc.i()\ndef f(): a.j()");
    let uses: Vec<_> = steps[4..].iter().map(|step| step.uses.clone()).collect();
    assert_eq!(uses, [vec![0], vec![4], vec![], vec![]]);
}

#[test]
fn blocks_list_whole_line_statements() {
    let script = "\
def f(): a.x
if __name__ == '__main__':
    import a
    import b
    f()
    x = 1; y = 2
    import c
elif x:
    for i in y:
        import d
        if i: break
        import e
else:
    try:
        import g
        import h
    except ImportError: pass";
    let expected =
        ["1-1[] 2-2[] 3-3[0] 5-5[1, 2]", "7-10[]", "12-15[]", "8-8[] 9-9[0] 10-10[1]", "13-13[] 14-14[0]"];
    let show = |block: &Block| {
        let each = block.statements.iter().map(|s| format!("{}-{}{:?}", s.first, s.last, s.after));
        each.collect::<Vec<_>>().join(" ")
    };
    for python in test_interpreters() {
        let steps = outline(&python, script.as_bytes(), "app.py").unwrap().steps;
        assert!(steps[0].blocks.is_empty());
        assert_eq!(steps[1].blocks.iter().map(show).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn bad_scripts_are_syntax_errors() {
    let deep = format!("x = {}1{}", "(".repeat(500), ")".repeat(500));
    let cases: [(&[u8], u32); 5] = [
        (b"x = 1\nreturn x", 2),
        (b"x = 1\n\0", 2),
        (b"x = 1\ny = '\xff'", 2),
        (b"# coding: nonsense\n", 1),
        (deep.as_bytes(), 1),
    ];
    for python in test_interpreters() {
        for (source, expected) in cases {
            let error = outline(&python, source, "app.py").unwrap_err();
            assert!(
                matches!(error, OutlineError::Syntax { line, .. } if line == expected),
                "{python:?}: {error}"
            );
        }
    }
    let error = outline(&PYTHON, b"pass\nreturn 1", "app.py").unwrap_err();
    assert_eq!(error.to_string(), "app.py:2: 'return' outside function\n    return 1");
}

#[test]
fn limits_and_bad_interpreters_are_errors() {
    let error = |python: &Path, source: &[u8]| outline(python, source, "app.py").unwrap_err();
    let (large, long) = (vec![b'\n'; MAX_BYTES + 1], b"x\n".repeat(MAX_STEPS + 1));
    assert!(matches!(error(&PYTHON, &large), OutlineError::TooLarge { .. }));
    assert!(matches!(error(&PYTHON, &long), OutlineError::TooManySteps { .. }));
    assert!(matches!(error(Path::new("/no/python"), b""), OutlineError::CannotRun { .. }));
    assert!(matches!(error(Path::new("true"), b""), OutlineError::Failed { .. }));
}

#[test]
fn an_old_interpreter_reports_its_version() {
    let pretending = format!("import sys; sys.version_info = (3, 7); sys.version = '3.7.16 (main)'{LOADER}");
    let reply = feed(Command::new(&*PYTHON).args(["-I", "-S", "-c", &pretending]), &());
    assert!(
        matches!(serde_json::from_slice(&reply), Ok(Reply::Unsupported(found)) if found == "cpython 3.7.16")
    );
}

#[test]
fn lazy_imports_stay_lazy_where_they_exist() {
    for python in test_interpreters() {
        let version = outline(&python, b"", "empty.py").unwrap().version;
        let minor: u32 = version.split('.').nth(1).unwrap().parse().unwrap();
        let outlined = outline(&python, b"lazy import a, b as c", "app.py");
        if minor < 15 {
            assert!(matches!(outlined, Err(OutlineError::Syntax { .. })), "{python:?}");
        } else {
            let sources: Vec<_> = outlined.unwrap().steps.into_iter().map(|step| step.source).collect();
            assert_eq!(sources, ["lazy import a", "lazy import b as c"]);
        }
    }
}

#[test]
fn a_virtual_environment_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    for (index, base) in test_interpreters().iter().enumerate() {
        let venv = folder.path().join(index.to_string());
        let made = Command::new(base).args(["-m", "venv", "--without-pip"]).arg(&venv).status();
        assert!(made.unwrap().success());
        let python = venv.join("bin/python");
        assert_eq!(outline(&python, b"", "app.py").unwrap().executable, python);
    }
}

#[test]
fn edges_stay_linear() {
    let imports = (0..1000).map(|i| format!("import a.m{i}\n"));
    let calls = (0..1000).map(|i| format!("a.m{i}.f(globals())\n"));
    let steps = steps(&imports.chain(calls).collect::<String>());
    assert!(steps.iter().map(|step| step.after.len()).sum::<usize>() < 3000);
}

/// `X` and `Y` stand for variables, `F` and `G` for functions, and `M` for a stub module.
const TEMPLATES: &[&str] = &[
    "import M as X",
    "import M as Y",
    "from M import value as X",
    "try:\n  import missing as X\nexcept ImportError:\n  X = None",
    "if Y: import M as X",
    "X = Y",
    "X = 0",
    "log(X)",
    "log(F())",
    "def F(): return X",
    "def F(y=Y): return X, y",
    "def F():\n  global X\n  X = Y",
    "def caller(): return F(), G()",
    "log(caller())",
    "later.append(F)",
    "later.append(lambda: X)",
    "class C:\n  v = Y\n  def m(self): return X, self.v\nlater.append(C().m)",
    "log([call() for call in later])",
];

const PRELUDE: &str = "x = y = z = 1\nlater = []\nf = g = caller = int\n";

/// Runs each group of scripts, and fails unless all in a group log the same values.
const RUNNER: &str = r#"
import json, sys
for name in "m0", "m1", "m2":
    sys.modules[name] = type(sys)(name)
    sys.modules[name].value = name
def run(script):
    seen = []
    exec(script + "\nlog((x, y, z))", {"log": seen.append})
    return seen
for written, *others in json.load(sys.stdin):
    for other in others:
        assert run(other) == run(written), written + "\n--- differs from ---\n" + other
"#;

fn random_script(rng: &mut ChaCha8Rng) -> String {
    let mut pick = |from: &[&'static str]| from[rng.random_range(0..from.len())];
    let mut script = PRELUDE.to_owned();
    for _ in 0..14 {
        script += &pick(TEMPLATES)
            .replace('X', pick(&["x", "y", "z"]))
            .replace('Y', pick(&["x", "y", "z"]))
            .replace('F', pick(&["f", "g"]))
            .replace('G', pick(&["f", "g"]))
            .replace('M', pick(&["m0", "m1", "m2"]));
        script.push('\n');
    }
    script
}

fn random_order(steps: &[Step], rng: &mut ChaCha8Rng) -> String {
    // Fixed priorities send a step far early or far late more often than fair picks do.
    let priority: Vec<u32> = steps.iter().map(|_| rng.random()).collect();
    let mut done = vec![false; steps.len()];
    let mut script = String::new();
    while let Some(next) = (0..steps.len())
        .filter(|&i| !done[i] && steps[i].after.iter().all(|&step| done[step]))
        .max_by_key(|&i| priority[i])
    {
        done[next] = true;
        script += &steps[next].source;
        script.push('\n');
    }
    script
}

#[test]
fn allowed_orders_behave_as_written() {
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    let scripts: Vec<_> = (0..200).map(|_| random_script(&mut rng)).collect();
    let mut groups = Vec::new();
    for (script, steps) in scripts.iter().zip(outline_all(&PYTHON, &scripts)) {
        let mut group = vec![script.clone()];
        group.extend((0..8).map(|_| random_order(&steps, &mut rng)));
        group.dedup();
        groups.push(group);
    }
    let moved = groups.iter().filter(|group| group.len() > 1).count();
    assert!(moved > 100, "only {moved} scripts were reordered");
    feed(Command::new(&*PYTHON).args(["-I", "-S", "-c", RUNNER]), &groups);
}
