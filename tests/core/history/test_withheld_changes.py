"""`diff` names the changed files that it cannot show, because they hold a secret."""

import shutil

from tests.support.folders import write
from tests.support.services import FINISH, sh

KEY = "sk-made-up-4f9a7c2e1b8d6053"
FILES = {".env": f"PAY_KEY={KEY}\n", ".gitignore": ".env\n", "held": KEY, "plain": "1\n"}


async def test_withheld_files_are_named_on_this_host_and_on_another(
    start_conversation, workspace, home, caplog
):
    write(workspace, FILES | {"same": KEY})
    work = sh("echo A=1 >> .env; cat held >> plain; cp held new; echo 1 >> held")
    run = await start_conversation([work, FINISH], confirm="never")
    await run.run()
    assert not await run.diff()
    assert (
        "Changed, but left out of checkpoints: .env (modified; ignored, and may hold credentials), "
        "held (modified; holds the secret PAY_KEY), new (added; holds the secret PAY_KEY), "
        "plain (modified; holds the secret PAY_KEY)."
    ) in caplog.text
    assert "same" not in caplog.text

    caplog.clear()
    shutil.rmtree(home / "checkpoints")  # Another host would have no local copies.
    assert not await run.diff()
    assert "new (added; holds the secret PAY_KEY), plain (modified;" in caplog.text
    assert "may have changed: .env, held, same." in caplog.text


async def test_a_file_left_out_of_an_upload_is_not_reported_as_deleted(
    start_conversation, workspace, caplog
):
    write(workspace, FILES)
    run = await start_conversation([sh("echo 2 >> plain"), FINISH], upload=True)
    await run.run()
    caplog.clear()
    assert await run.diff()
    assert "eft out" not in caplog.text
