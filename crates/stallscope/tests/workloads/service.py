"""Services that each have one planted cause of slowness. Usage: service.py CAUSE SECONDS"""

import asyncio
import sys
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor

END = time.monotonic() + float(sys.argv[2])


def in_threads(*functions):
    def repeat(function):
        while time.monotonic() < END:
            function()

    threads = [threading.Thread(target=repeat, args=(function,)) for function in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def score():
    return sum([number * number for number in range(50)]), pow(3, 40000)


def gil():
    """The thread that compresses runs all the time too, but without the lock."""
    data = bytes(range(256)) * 4000

    def compress():
        zlib.compress(data)

    def answer():
        time.sleep(0.001)

    in_threads(score, compress, answer, answer)


def library():
    data = bytes(range(256)) * 4000

    def pack():
        zlib.compress(data)

    in_threads(pack)


def idle():
    with ThreadPoolExecutor(4) as pool:
        while time.monotonic() < END:
            list(pool.map(abs, range(4)))
            time.sleep(0.05)


def loop():
    pool = ThreadPoolExecutor(1)

    def look_up():
        pool.submit(time.sleep, 0.03).result()

    async def serve(work):
        while time.monotonic() < END:
            await asyncio.sleep(0.005)
            work()

    async def main():
        await asyncio.gather(serve(look_up), serve(score), serve(score))

    asyncio.run(main())


globals()[sys.argv[1]]()
