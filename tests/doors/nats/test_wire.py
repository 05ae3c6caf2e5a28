"""Conversations in bytes, to which a station and nats-server give the same answers."""

import pytest

HEADERS = b"NATS/1.0\r\nK: v\r\n\r\n"

CONVERSATIONS = {
    "any case, tabs and spaces": (
        {},
        b"sub\ta  7\r\npub a\t 2\r\nhi\r\n",
        b"MSG a 7 2\r\nhi\r\n",
    ),
    "an empty payload": ({}, b"SUB a x\r\nPUB a 0\r\n\r\n", b"MSG a x 0\r\n\r\n"),
    "headers": (
        {},
        b"SUB a 1\r\nHPUB a 18 20\r\n%bhi\r\n" % HEADERS,
        b"HMSG a 1 18 20\r\n%bhi\r\n" % HEADERS,
    ),
    "verbose": ({"verbose": True}, b"SUB a 1\r\nPUB b 0\r\n\r\nUNSUB 1\r\n", b"+OK\r\n" * 3),
    "unsubscribing": ({}, b"SUB a 1\r\nUNSUB 1\r\nUNSUB 9\r\nPUB a 0\r\n\r\n", b""),
    "a count includes what came before it": (
        {},
        b"SUB a 1\r\nPUB a 1\r\n1\r\nUNSUB 1 2\r\nPUB a 1\r\n2\r\nPUB a 1\r\n3\r\n",
        b"MSG a 1 1\r\n1\r\nMSG a 1 1\r\n2\r\n",
    ),
    "a sid that is used again": (
        {},
        b"SUB a 1\r\nSUB b 1\r\nPUB b 1\r\n1\r\nUNSUB 1\r\nSUB b 1\r\nPUB b 1\r\n2\r\n",
        b"MSG b 1 1\r\n2\r\n",
    ),
    "a sid that is used again after its count": (
        {},
        b"SUB a 1\r\nUNSUB 1 1\r\nPUB a 1\r\n1\r\nSUB b 1\r\nPUB b 1\r\n2\r\n",
        b"MSG a 1 1\r\n1\r\nMSG b 1 1\r\n2\r\n",
    ),
    "no status unless it is asked for": (
        {"no_responders": False},
        b"SUB r 1\r\nPUB nobody r 0\r\n\r\n",
        b"",
    ),
}

LAST_WORDS = {
    b"JUMP\r\n": b"Unknown Protocol Operation",
    b"PUB a 1048577\r\n": b"Maximum Payload Violation",
    b"SUB " + b"a" * 5000 + b" 1\r\n": b"Maximum Control Line Exceeded",
}


async def test_conversations(server, wire):
    for name, (options, said, answer) in CONVERSATIONS.items():
        client = await wire(server.url, log_in=False)
        await client.say(client.connect(**options))
        assert await client.say(said) == answer, name
        client.close()


async def test_errors_that_end_the_connection(server, wire):
    for said, words in LAST_WORDS.items():
        heard = await (await wire(server.url)).last_words(said)
        assert heard.lower() == b"-err '%b'\r\n" % words.lower()


@pytest.mark.parametrize("first", [b"PUB a 0\r\n\r\n", b"CONNECT {}\r\n"])
async def test_nothing_works_without_a_token(server, wire, first):
    client = await wire(server.url, log_in=False)
    assert client.info["auth_required"] and client.info["max_payload"] == 2**20
    assert (await client.last_words(first)).startswith(b"-ERR 'Authorization Violation")


async def test_an_invalid_subscription_leaves_the_connection_open(server, wire):
    assert (await (await wire(server.url)).say(b"SUB a..b 1\r\n")).startswith(b"-ERR 'Invalid Subj")


async def test_a_client_without_headers_gets_the_payload_alone(server, wire):
    old, new = await wire(server.url, headers=False, no_responders=False), await wire(server.url)
    await old.say(b"SUB a 1\r\n")
    await new.say(b"HPUB a 18 20\r\n%bhi\r\n" % HEADERS)
    assert await old.say() == b"MSG a 1 2\r\nhi\r\n"


async def test_a_member_with_a_count_leaves_the_rest_to_its_group(server, wire):
    brief, lasting, writer = [await wire(server.url) for _ in range(3)]
    await brief.say(b"SUB jobs q 1\r\nUNSUB 1 2\r\n")
    await lasting.say(b"SUB jobs q 1\r\n")
    await writer.say(b"PUB jobs 0\r\n\r\n" * 100)
    assert [(await each.say()).count(b"MSG") for each in (brief, lasting)] == [2, 98]


async def test_a_script_may_send_everything_at_once_and_hang_up(server, wire):
    reader, script = await wire(server.url), await wire(server.url, log_in=False)
    await reader.say(b"SUB a 1\r\n")
    script.writer.write(script.connect() + b"PUB a 1\r\nx\r\n" * 50_000 + b"PUB a 3\r\nend\r\n")
    script.writer.write_eof()
    assert (await reader.until(b"end\r\n")).count(b"MSG") == 50_001
