import os
import subprocess
import sys

from click.testing import CliRunner

from agentloop.cli import main
from agentloop.service import create_app
from tests.console.kit import Shop, by_cookie
from tests.service.kit import client, serving


async def test_the_files_need_authentication_and_come_with_a_strict_policy():
    async with serving(create_app(Shop([]).agent, authenticate=by_cookie)) as http:
        assert (await http.get("/console/")).status_code == 401
        http.cookies["user"] = "sam"
        policy = (await http.get("/console/")).headers["content-security-policy"]
        assert "script-src 'self';" in policy and "unsafe" not in policy
        for name in ("__init__.py", "..%2f__init__.py", "%2e%2e"):
            assert (await http.get(f"/console/{name}")).status_code == 404


async def test_serve_answers_only_its_token_and_its_host_and_prints_the_token_once(tmp_path):
    command = [sys.executable, "-m", "agentloop.cli", "serve", "agentloop.cli.demo:orders", "--by", "sam"]
    env = os.environ | {"AGENTLOOP_DEMO_MODEL": "stand-in", "AGENTLOOP_STORE": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as server:
        try:
            url, _, token = server.stdout.readline().strip().partition("/console/#token=")
            assert url.startswith("http://127.0.0.1:") and len(token) > 40
            async with client(url) as http:
                assert (await http.get("/", follow_redirects=True)).url.path == "/console/"
                assert (await http.get("/inbox")).status_code == 401
                assert (await http.get("/inbox", headers={"authorization": f"Bearer {token[1:]}"})).status_code == 401
                http.headers["authorization"] = f"Bearer {token}"
                assert (await http.get("/inbox", headers={"host": "elsewhere.example"})).status_code == 400
                await http.post("/conversations/c/messages", json={"text": "Refund the toaster"})
                claimed = (await http.post("/cases/c/claim")).json()
                assert (claimed["owner"], claimed["claimed_by"]) == ("demo", "sam")
        finally:
            server.terminate()
        printed = "".join(server.communicate())
    assert server.returncode == 0
    assert token not in printed and "Traceback" not in printed


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    monkeypatch.delitem(sys.modules, "agentloop.cli.web")
    monkeypatch.delattr("agentloop.cli.web")
    for command in (["demo", "--web"], ["serve", "nothing.py"]):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 1
        assert "needs the `web` extra" in result.output
