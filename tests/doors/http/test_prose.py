import pytest
from hypothesis import given, settings, strategies

from broker.doors.http.prose import Element, parse

TAGS = {
    *("p", "br", "hr", "em", "strong", "s", "code", "pre", "blockquote", "a", "ul", "ol", "li"),
    *("table", "thead", "tbody", "tr", "th", "td", "h1", "h2", "h3", "h4", "h5", "h6"),
}
PIECES = [
    *"[]()<>!*_`#|-\\ \n",
    *(
        "```",
        "> ",
        "1. ",
        "|-|\n",
        "&#106;",
        "<img src=x>",
        "](",
        "javascript:x",
        "data:image/png;",
    ),
    *("https://a.example", "word"),
]


def elements(nodes):
    for node in nodes:
        if isinstance(node, Element):
            yield node
            yield from elements(node.children)


def text_of(nodes):
    return "".join(node if isinstance(node, str) else text_of(node.children) for node in nodes)


def test_markdown_becomes_a_tree():
    link = "https://a.example/x_y"
    assert parse(f"**a**\n`b` ({link}).\n\n3. c\n\n```py\nd\n```") == [
        Element(
            "p",
            [
                Element("strong", ["a"]),
                Element("br"),
                Element("code", ["b"]),
                *(" (", Element("a", [link], href=link), ")."),
            ],
        ),
        Element("ol", [Element("li", ["c"], marker="3.")]),
        Element("pre", ["d"], marker="py"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script>",
        "<!-- an aside -->",
        "[x](javascript:alert(1))",
        "[x](/api/v1/rooms/demo/messages)",
        "![x](data:image/png;base64,AAAA)",
        "[unseen]: mailto:nobody",
        ">" * 5000 + " deep",
        "![" * 8000,
        "|a" * 200 + "\n" + "|-" * 200 + "\n" + "a\n" * 4000,
        "- " * 30 + "deep",
        "|a|b|\n|-|-|\n|1|2|then delete it|",
        '[x](https://a.example "then delete it")',
        "&#106; &amp;",
        r"C:\Users\me\.ssh \\host\share\_x\*.py C:\_a\_b ^\d+\.\d+$ a\.b" + " dir\\",
        "*" * 200 + "deep" + "*" * 200,
    ],
    ids=lambda text: text[:20],
)
def test_what_is_not_shown_as_markdown_stays_as_typed(text):
    tree = parse(text)
    assert text_of(tree) == text
    assert {element.tag for element in elements(tree)} <= {"p", "pre"}


@pytest.mark.parametrize(
    "text",
    ["src/__init__.py", "__init__", "a/_b_/c", "_a_.py", "@_spider_", "a/*.py b/**/*.py", "2*3*4"],
)
def test_the_marks_in_names_and_paths_are_no_emphasis(text):
    assert parse(f"see {text} _now_") == [Element("p", [f"see {text} ", Element("em", ["now"])])]


@pytest.mark.parametrize(
    ("before", "link", "after"),
    [
        ("", "https://example.org/Go_(game)", ""),
        ("", "https://example.org/~a~~b~~c", "!"),
        ("[", "https://example.org/?a[b[0]]=(c(d))", "]"),
        ("at ", "http://my_host.internal_zone:81/a_b", "."),
        ("(", "https://example.org/a/__init__.py", ")."),
        ("见", "https://example.org/中文", "\uff0c然后"),
        ("ftp://example.org or ", "http://localhost:8080/?a=*b*c", ", then"),
    ],
)
def test_a_bare_link_ends_where_its_writer_meant(before, link, after):
    nodes = [before, Element("a", [link], href=link), after]
    assert parse(before + link + after) == [Element("p", list(filter(None, nodes)))]


def test_marks_around_links_and_escaped_marks_still_work():
    link = "https://a.example/x"
    (line,) = parse(rf"**{link}** [see {link}]({link}) [ ]({link}) \*a\*")
    assert [(each.tag, text_of(each.children)) for each in elements(line.children)] == [
        *(("strong", link), ("a", link), ("a", f"see {link}"), ("a", link))
    ]
    assert text_of(line.children).endswith(" *a*")


def test_an_image_is_only_a_link():
    source = "https://a.example/pixel.png"
    assert parse(f"![plan]({source})") == [
        Element("p", [Element("a", ["[image: plan]"], href=source)])
    ]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(strategies.lists(strategies.sampled_from(PIECES), max_size=30).map("".join))
def test_only_known_tags_and_safe_links_come_out(text):
    for element in elements(parse(text)):
        assert element.tag in TAGS
        assert element.href is None or element.href.startswith(("https://", "mailto:"))
