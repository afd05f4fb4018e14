//! What Apache's compiler accepts, loads.

use std::{fs, process::Command};

use harness::process::installed;
use thrift_cache::Policy;

/// Each is followed by a service with a cached method.
const FORMS: &[&str] = &[
    "service A { void f() throws () }",
    "service A { void f() (bare, other = 'x'; last) }",
    "service A { async void f(); oneway void g(), i8 h ( ) }",
    "service A { /* a */ i32 /* b */ f /* c */ (/* d */) /* e */ throws /* f */ () }",
    "service A { list<i32>f(map<i32,set<i8>>a i64 b) }",
    "service B {} service A extends B {} (a.b = 'c')",
    "struct A { i32 a, -4: i32 b; 0: i32 c }",
    "struct A { 0x10: i32 a +2: i32 b }",
    "struct A { 1: optional A & next }",
    "struct A xsd_all { 1: i32 a xsd_optional xsd_nillable xsd_attrs { 1: i32 b } }",
    "struct A { 1: map cpp_type 'M' <i32, i32> a, 2: list<i32> cpp_type 'L' b }",
    "struct A { 1: i32 (a = 'b') c (d = 'e'), 2: list<i32 (f)> (g) h } (i)",
    "struct A { 1: uuid id = '00112233-4455-6677-8899-aabbccddeeff', 2: byte b }",
    "struct A { 1: i32 optional_one, 2: required i32 required_one, 3: i32 listing }",
    "struct A { 1: B later } struct B {} union C {} exception D {} (a = '')",
    "enum A { B, C = 5; D (a = 'b') E = -0x1f } (c = 'd') enum F {}",
    "const double A = -1.5e-3; const double B = .5, const double C = 1E9 const i8 D = +1",
    "const i64 A = -9223372036854775808",
    "const string A = 'it\\'s \"so\"\\n' const string B = \"// # /* é\"",
    "const map<string, list<i32>> A = {'a': [1, 2; 3 4,], 'b': [];}",
    "typedef i32 (a = 'b') A (c = 'd'); typedef A B,",
    "namespace * a.b namespace py.twisted a namespace java a.b (c = 'd') cpp_include '<map>'",
    "include 'absent.thrift'",
    "# one\n// two\n/** three */ /***/ /**/ /* * / */",
    "\u{feff}// a byte order mark\r\nstruct A {\r\n\t1: i32 a\r\n}\r\n",
];

#[test]
fn each_form_compiles_and_loads() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("form.thrift");
    let latin1_comment = &b"// caf\xe9\n"[..];
    for form in FORMS.iter().map(|form| form.as_bytes()).chain([latin1_comment]) {
        let service = b"\nservice S { i32 get() (cache.ttl = '1s') } // no line end";
        fs::write(&path, [form, service].concat()).unwrap();
        let form = String::from_utf8_lossy(form);
        let mut compiler = Command::new(installed("thrift/bin/thrift"));
        let compiled = compiler.args(["--gen", "json", "-out"]).arg(dir.path()).arg(&path).output();
        let compiled = compiled.unwrap();
        assert!(compiled.status.success(), "{form}: {compiled:?}");
        let policy = Policy::from_idl_file(&path, "S");
        assert!(policy.as_ref().is_ok_and(|policy| policy.caches("get")), "{form}: {policy:?}");
    }
}
