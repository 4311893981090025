from kernpatch import Source, parse
from kernpatch.analysis.scopes import Scopes, is_captured
from kernpatch.analysis.text import body_code


def scopes_of(body):
    code = f"__device__ void f(float* p, int n) {{\n{body}\n}}\n"
    return Scopes(parse(Source("a.cu", code.encode(), "cuda")).functions[0])


def named(scopes, name):
    return [variable for variable in scopes.variables if variable.name == name]


def test_an_inner_declaration_hides_the_outer_one_from_there_on():
    scopes = scopes_of("float a = 0;\n{ a = 1;\nfloat a = 2;\na += 3; }\np[0] = a + ns::a + s.a;")
    outer, inner = named(scopes, "a")
    assert [(use.node.line, use.access) for use in outer.uses] == [(3, "write"), (6, "read")]
    assert [(use.node.line, use.access) for use in inner.uses] == [(5, "update")]


def test_declarators_of_one_declaration_keep_their_own_shapes():
    a, b, c, d = scopes_of("const float a = 1, *b, c[2][3], &d = a;").variables[2:]
    assert (a.value.text, b.pointers, [size.text for size in c.dimensions]) == ("1", 1, ["2", "3"])
    assert d.reference and "const" in d.specifiers


def test_a_lambda_has_its_own_parameters_and_sees_outer_locals():
    scopes = scopes_of("float a, b; auto g = [&, b = b](float n) { a += n * b; };")
    assert [len(variable.uses) for variable in named(scopes, "n")] == [0, 1]
    assert [len(variable.uses) for variable in named(scopes, "b")] == [1, 1]
    assert [definition.operator for definition in scopes.definitions(named(scopes, "a")[0])] == ["+="]


def test_declarations_in_different_arms_share_their_uses():
    first, second = named(scopes_of("#if A\nfloat a = 0;\n#else\nfloat a = 1;\n#endif\np[0] = a;"), "a")
    assert first.twins == [first, second] and len(first.uses) == 1


def test_escapes():
    scopes = scopes_of("float a[2]; g(&a[0]); g(a); float& r = a[1]; g(a[0]); n = sizeof(a); a[0] = 1;")
    assert [use.place.text for use in scopes.escapes(named(scopes, "a")[0])] == ["a[0]", "a", "a[1]"]


def test_a_lambda_lets_in_what_it_lists_or_takes_by_default():
    scopes = scopes_of("[&] { g(); }; [n] { g(); }; [p] { [=] { g(); }; };")
    places, n = list(scopes.function.body.find("call_expression")), named(scopes, "n")[0]
    assert [is_captured(place, n) for place in places] == [True, True, False]
    assert [is_captured(place) for place in places] == [True, False, False]


def test_a_quote_in_a_character_starts_no_string():
    code = body_code(scopes_of("""g('"', p, "text"); // more \\\n of the comment""").function)
    assert "".join(code.split()) == """{g('"',p,);}"""
