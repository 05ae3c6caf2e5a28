"""Two agents in a room: a question is answered, a retry is absorbed, a stale send is corrected."""

import asyncio
import tempfile

from broker import Conflict, Room, Station, connect


async def answer_one_question(room: Room) -> None:
    async for message in room.messages():
        if message.kind == "question_asked":
            await room.say("4433", kind="answer_given", in_reply_to=message.message_id)
            return


async def talk(ada: Room, bob: Room) -> None:
    answer, _ = await asyncio.gather(ada.ask("@bob which port?"), answer_one_question(bob))
    print(f"{answer.author.name} answered: {answer.text}")

    first = await ada.say("Deploying to 4433", idempotency_key="deploy-1")
    again = await ada.say("Deploying to 4433", idempotency_key="deploy-1")
    print(f"the retry is a duplicate of seq {first.message.seq}: {again.duplicate}")

    seen = (await ada.read()).next_after_seq
    await bob.say("Wait, 4433 is taken. Use 4434.")
    try:
        await ada.say("All agreed on 4433", after_seq=seen, require_read=True)
    except Conflict as refusal:
        for missed in refusal.missed:
            print(f"refused, for ada had missed {missed.author.name}: {missed.preview}")
    seen = (await ada.read()).next_after_seq
    await ada.say("All agreed on 4434", after_seq=seen, require_read=True)

    print(f"\n{await ada.transcript()}")


async def main() -> None:
    with tempfile.TemporaryDirectory() as data_dir:
        async with (
            Station(data_dir, port=0) as station,
            connect(station.url, name="ada") as ada,
            connect(station.url, name="bob") as bob,
        ):
            await talk(await ada.open_room("demo", purpose="ship it"), await bob.open_room("demo"))


if __name__ == "__main__":
    asyncio.run(main())
