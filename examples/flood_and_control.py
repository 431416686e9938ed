"""A producer floods one chain, and still can't delay the commands on another."""

import itertools

import trio

import chanflow as cf

BUDGET = 32
COMMANDS = ("status", "reload", "stop")


async def main() -> None:
    data_tx, data = cf.open_chain[object](10_000, name="data")
    control_tx, control = cf.open_chain[object](1, name="control")
    handled = sent_at = 0

    async def send_commands() -> None:
        nonlocal sent_at
        for command in COMMANDS:
            await trio.sleep(0.05)
            sent_at = handled
            await control_tx.send(command)

    with cf.Selector({"data": data, "control": control}, budget=BUDGET) as inbox:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(data_tx.send_many, itertools.count())
            nursery.start_soon(send_commands)
            async for chain, message in inbox:
                if chain == "data":
                    handled += 1
                    continue
                print(f"{message}: overtaken by {handled - sent_at} of {handled:,} data items")
                if message == "stop":
                    nursery.cancel_scope.cancel()


if __name__ == "__main__":
    trio.run(main)
