"""Trains with a real MLflow server and a real Prometheus, which it starts on loopback, and gives
the output to promtool. CI leaves this out, since MLflow is large and slow to start.
docs/monitors.md says how to run it."""

import collections
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import unittest
import urllib.parse
import urllib.request
from pathlib import Path

TOOLS = Path(sys.executable).parent
ENVIRONMENT = {name: value for name, value in os.environ.items() if "MLFLOW_" not in name} | {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
SMALL_LM = (
    "convoy-lm --width 16 --layers 1 --heads 1 --context 16 --batch 4 --threads 1 --sample-bytes 0"
    " --decay-steps 100000 --device cpu"
).split()
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def fetch(url, body=None, **query):
    request = urllib.request.Request(
        f"{url}?{urllib.parse.urlencode(query)}",
        data=None if body is None else json.dumps(body).encode(),
        headers={"Content-Type": "application/json"},
    )
    with WITHOUT_PROXY.open(request, timeout=120) as response:
        return response.read().decode()


def wait_for(condition):
    """Returns the condition's first true result. A server that is not up yet counts as false."""
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if result := condition():
                return result
        time.sleep(0.2)
    raise TimeoutError


def hooks_program():
    return Path(shutil.which("convoy-lm") or "").parents[1] / "tests/hooks/hooks_program"


class Child:
    """A process, with those that it starts, whose output goes to a file."""

    def __init__(self, command, folder, **variables):
        self.log = folder / f"log-{time.monotonic_ns()}"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=ENVIRONMENT | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def output(self):
        return self.log.read_text()

    def wait(self):
        return self.process.wait(timeout=600)

    def signal(self, number):
        if self.process.poll() is None:
            os.killpg(self.process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.wait()


class Mlflow:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = f"server --host 127.0.0.1 --port {self.port} --workers 1".split()
        self.child = Child(
            [TOOLS / "mlflow", *command, "--backend-store-uri", "sqlite:///mlflow.db"], self.folder
        )
        try:
            wait_for(lambda: self.call("experiments/get", experiment_id="0"))
        except TimeoutError:
            self.stop()
            raise

    def stop(self):
        self.child.kill()

    def call(self, endpoint, body=None, **query):
        return json.loads(fetch(f"{self.url}/api/2.0/mlflow/{endpoint}", body, **query))

    def runs(self, experiment):
        found = self.call("experiments/get-by-name", experiment_name=experiment)["experiment"]
        search = {"experiment_ids": [found["experiment_id"]], "order_by": ["start_time"]}
        return self.call("runs/search", search).get("runs", [])

    def series(self, run, key):
        run_id = run["info"]["run_id"]
        page = self.call("metrics/get-history", run_id=run_id, metric_key=key, max_results=25000)
        return sorted((int(point["step"]), point["value"]) for point in page.get("metrics", []))


def entries(run, kind):
    return {entry["key"]: entry["value"] for entry in run["data"].get(kind, [])}


class RunTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.run_dir = self.folder / "run"

    def start(self, *command, **variables):
        child = Child([str(word) for word in command], self.folder, **variables)
        self.addCleanup(child.kill)
        return child

    def finish(self, *command, code=0, **variables):
        child = self.start(*command, **variables)
        self.assertEqual(child.wait(), code, child.output())
        return child.output()

    def logged(self, name):
        lines = (self.run_dir / "metrics.jsonl").read_text().split("\n")[:-1]
        return [(line["step"], line[name]) for line in map(json.loads, lines) if name in line]


class MlflowTest(RunTest):
    server: Mlflow

    @classmethod
    def setUpClass(cls):
        cls.server = Mlflow(Path(cls.enterClassContext(tempfile.TemporaryDirectory())))
        cls.addClassCleanup(cls.server.stop)

    def lm(self, *flags):
        return [*SMALL_LM, "--mlflow", self.server.url, "--mlflow-experiment", self.id(), *flags]

    def await_points(self, count):
        def has_enough(run):
            return len(self.server.series(run, "loss")) >= count

        wait_for(lambda: any(map(has_enough, self.server.runs(self.id()))))

    def only_run(self):
        [run] = self.server.runs(self.id())
        return run

    def assert_shows_each_step_once(self):
        run = self.only_run()
        self.assertEqual(self.server.series(run, "loss"), self.logged("loss"))
        for key in entries(run, "metrics"):
            self.assertNotIn("redone", key)
            steps = collections.Counter(step for step, _ in self.server.series(run, key))
            self.assertEqual(max(steps.values()), 1, key)

    def test_a_rank_and_then_the_server_are_killed_during_a_run(self):
        launch = ["convoy", "run", "-n", 1, "--run-dir", self.run_dir, "--"]
        job = self.start(*launch, *self.lm("--steps", 10**7, "--save-every", 10**6))
        self.await_points(20)
        chief = int((self.run_dir / "checkpoints.lock").read_text().split()[1])
        os.kill(chief, signal.SIGKILL)
        wait_for(lambda: "Resuming from the snapshot" in job.output())
        wait_for(lambda: job.output().count("MLflow shows this run") == 2)

        self.server.stop()
        wait_for(lambda: "Cannot send to MLflow" in job.output())
        before = len(self.logged("loss"))
        wait_for(lambda: len(self.logged("loss")) > before + 150)
        job.process.terminate()
        self.assertEqual(job.wait(), 75, job.output())
        self.assertIn("lacks metrics", job.output())

        self.server.start()
        last = json.loads((self.run_dir / "status.json").read_text())["step"]
        self.finish(*launch, *self.lm("--steps", last))
        self.assert_shows_each_step_once()
        run = self.only_run()
        self.assertEqual(run["info"]["status"], "FINISHED")
        self.assertEqual(entries(run, "params")["width"], "16")
        self.assertEqual(entries(run, "tags")["convoy.changed.steps"], str(last))
        self.assertIn("convoy.version.libtorch", entries(run, "tags"))

    def test_a_server_that_freezes_for_a_while_catches_up_in_the_same_job(self):
        job = self.start(
            *self.lm("--steps", 10**7, "--run-dir", self.run_dir), MLFLOW_HTTP_REQUEST_TIMEOUT="5"
        )
        self.await_points(1)
        earlier = len(job.output())
        self.server.child.signal(signal.SIGSTOP)
        try:
            wait_for(lambda: "Cannot send to MLflow" in job.output()[earlier:])
            earlier = len(job.output())
        finally:
            self.server.child.signal(signal.SIGCONT)
        wait_for(lambda: "MLflow has all metrics again" in job.output()[earlier:])
        job.kill()
        self.finish(*self.lm("--steps", self.logged("loss")[-1][0] + 10, "--run-dir", self.run_dir))
        self.assert_shows_each_step_once()

    def test_kills_around_a_guards_rollback(self):
        def train(fault, code):
            command = [hooks_program(), self.run_dir, 14, fault, self.server.url]
            self.finish(*command, code=code, MLFLOW_EXPERIMENT_NAME=self.id())

        for fault in ("kill-in-rollback", "kill-in-step-11", "kill-in-final-evaluation"):
            train(fault, -signal.SIGKILL)
        train("", 0)
        train("", 0)
        self.assert_shows_each_step_once()
        self.assertEqual(self.server.series(self.only_run(), "final/score"), [(14, 7)])

    def test_a_rollback_with_another_learning_rate_and_then_a_fork(self):
        def train(run_dir, *flags):
            command = self.lm("--run-dir", run_dir, "--steps", 100, "--save-every", 50, *flags)
            return self.finish(*command)

        train(self.run_dir)
        first = self.logged("loss")
        shutil.rmtree(self.run_dir / "checkpoints/step-100")
        self.assertIn("redone/", train(self.run_dir, "--lr", 0.01))
        run = self.only_run()
        self.assertEqual(self.server.series(run, "loss"), first)
        redone = [point for point in self.logged("loss") if point[0] > 50]
        self.assertEqual(self.server.series(run, "redone/loss"), redone)

        fork = self.folder / "fork"
        shutil.copytree(self.run_dir / "checkpoints/step-50", fork / "checkpoints/step-50")
        train(fork)
        parent, child = self.server.runs(self.id())
        self.assertEqual(parent["data"], run["data"])
        self.assertEqual(self.server.series(child, "loss"), first[-5:])

    def test_odd_values_keys_and_options_are_accepted_and_sent_once(self):
        command = self.lm("--run-dir", self.run_dir, "--steps", 1, "--mlflow-run-name", "é" * 300)
        self.finish(*command, "--prometheus-file", "./" * 1500 + "a.prom")
        [spool] = (self.run_dir / "mlflow").iterdir()
        values = {"nan": "nan", "-inf": "-inf", "tiny": "5e-324", "_2fa/_2e./b c" + "x" * 200: "0"}
        lines = [f"{n} 1 {value} {key}\n" for n in range(400) for key, value in values.items()]
        for _ in range(2):
            (spool / "sending").write_text("".join(lines))
            self.assertNotIn("warning", self.finish(*command))
        self.assert_shows_each_step_once()
        for key in values:
            self.assertEqual(len(self.server.series(self.only_run(), key)), 400)


class PrometheusTest(RunTest):
    def test_prometheus_scrapes_a_run_and_the_file_keeps_its_end(self):
        self.run_dir = self.folder / 'a "run" \\ é'
        target, web = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        flags = ["--prometheus", target, "--prometheus-file", "run.prom"]
        job = self.start(*SMALL_LM, "--steps", 10**7, "--run-dir", self.run_dir, *flags)
        scrape = {
            "job_name": "c",
            "scrape_interval": "1s",
            "static_configs": [{"targets": [target]}],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        self.start(TOOLS / "prometheus", "--web.listen-address", web)

        def query(text):
            return json.loads(fetch(f"http://{web}/api/v1/query", query=text))["data"]["result"]

        [sample] = wait_for(lambda: query('convoy_metric{name="loss"}'))
        self.assertEqual(sample["metric"]["run"], self.run_dir.name)
        self.assertIn(float(sample["value"][1]), dict(self.logged("loss")).values())

        job.process.terminate()
        self.assertEqual(job.wait(), 75, job.output())
        text = (self.folder / "run.prom").read_text()
        self.assertIn(f'name="loss"}} {self.logged("loss")[-1][1]}\n', text)

    @unittest.skipUnless(shutil.which("promtool"), "promtool is not on the PATH")
    def test_promtool_accepts_the_text(self):
        flags = ["--run-dir", self.folder / 'a "run" \\ é', "--prometheus-file", "run.prom"]
        self.finish(*SMALL_LM, "--steps", 20, *flags)
        text = (self.folder / "run.prom").read_text()
        self.assertIn('name="eval/loss"', text)
        command = ["promtool", "check", "metrics"]
        checked = subprocess.run(command, input=text, text=True, capture_output=True)
        self.assertEqual((checked.returncode, checked.stdout + checked.stderr), (0, ""))
