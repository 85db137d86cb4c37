"""`@task`."""

import functools
from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

from pbqueue import (
    Entry,
    InvalidOption,
    Job,
    PayloadError,
    Queue,
    Retry,
    TaskFailed,
    TaskNotKept,
    Transaction,
    Worker,
    task,
)


class Address(BaseModel):
    city: str
    floor: int = 0


@pytest.fixture(autouse=True)
def clean_server(connection):
    """The functions find it through the environment."""


def test_a_call_runs_here_and_a_push_runs_in_a_worker_with_the_same_values(kind):
    calls = []

    @task
    @kind
    def ship(to: Address, on: date, /, price: Decimal = Decimal(1), *, express: bool = False):
        calls.append((to, on, price, express))

    ship.push(Address(city="Oulu"), date(2027, 1, 2), express=True)
    ship.push(Address(city="Pori", floor=3), date(2027, 1, 3), Decimal("9.90"))
    assert calls == []
    ship.queue.drain()
    assert calls == [
        (Address(city="Oulu"), date(2027, 1, 2), 1, True),
        (Address(city="Pori", floor=3), date(2027, 1, 3), Decimal("9.90"), False),
    ]
    assert calls[0][0].model_fields_set == {"city"}


def test_it_is_still_the_function():
    @task
    def double(n: int) -> int:
        """Twice."""
        return 2 * n

    assert (double(4), double(n=5), double.__name__, double.__doc__) == (8, 10, "double", "Twice.")
    assert double.queue.name == "double"
    assert double.queue.size() == 0


def test_the_payload_is_the_given_arguments_by_name_and_any_client_can_write_it(api):
    @task
    def send(user_id: int, template: str = "welcome") -> str:
        return f"{user_id} {template}"

    send.push(7)
    assert api.records("queue_tasks")[0]["task"] == send.args(7) == {"user_id": 7}
    plain = api.create("queue_tasks", queue="send", task={"template": "reset", "user_id": 8})
    unknown = api.create("queue_tasks", queue="send", task={"user_id": 9, "dry_run": True})
    send.queue.drain()
    assert send.queue.get(plain["id"]).result() == "8 reset"
    with pytest.raises(TaskFailed, match="dry_run: Extra inputs"):
        send.queue.get(unknown["id"]).result()


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        (["seven"], {}, "user_id: Input should be a valid integer"),
        ([], {}, "user_id: Field required"),
        ([7], {"templat": "x"}, "templat: Extra inputs"),
        ([7, "a", "b"], {}, "2 arguments by place, not 3"),
        ([7], {"user_id": 7}, "user_id twice"),
    ],
)
def test_wrong_arguments_are_refused_at_the_push(args, kwargs, cause):
    @task
    def send(user_id: int, template: str = "welcome") -> None: ...

    with pytest.raises(PayloadError, match=cause):
        send.push(*args, **kwargs)
    assert send.queue.size() == 0


def test_arguments_may_have_the_names_of_options_and_of_pydantics_own():
    @task
    def odd(self: int, key: str, delay: int, model_config: int, _private: int, json: int) -> list:
        return [self, key, delay, model_config, _private, json]

    ref = odd.push(self=1, key="k", delay=99, model_config=2, _private=3, json=4)
    odd.queue.drain()
    assert ref.result() == [1, "k", 99, 2, 3, 4]


def test_a_first_parameter_of_type_job_is_supplied(kind):
    @task(retry=Retry(delay=0))
    @kind
    def ingest(job: Job, doc: str) -> str:
        assert job.attempt > 1
        return f"{doc} {job.attempt}"

    ref = ingest.push("a.pdf")
    ingest.queue.drain()
    assert ref.result() == "a.pdf 2"


def test_only_a_return_annotation_keeps_results():
    @task
    def quiet() -> None: ...

    @task
    def unsaid():
        return object()

    @task
    def typed() -> Address:
        return Address(city="Oulu")

    refs = [function.push() for function in (quiet, unsaid, typed)]
    Worker(quiet, unsaid, typed).drain()
    assert refs.pop().result() == Address(city="Oulu")
    for ref in refs:
        with pytest.raises(TaskNotKept):
            ref.result()
    assert unsaid.queue.stats().failed == 0


def test_push_options_go_through_using_and_payloads_through_args(own_server):
    connection = own_server.connection()
    connection.import_schema(enable_batch=True)

    @task(name="mails", connection=connection)
    def send(n: int) -> int:
        return n

    later = send.using(delay=60, priority=1)
    assert later.using(key="k").push(1).status().state == "scheduled"
    assert not send.using(key="k").push(2).created
    refs = later.push_many([send.args(3), Entry(send.args(4), priority=9)])
    with Transaction(connection) as tx:
        refs.append(tx.push(later, send.args(5)))
    assert [(ref.status().priority, ref.status().state) for ref in refs] == [
        (priority, "scheduled") for priority in (1, 9, 1)
    ]
    send.queue.schedule("often", send.args(6), every=60)
    send.queue.save_schedules()
    with pytest.raises(InvalidOption, match="dealy"):
        send.using(dealy=5)


def declared_later():
    @task
    def early(thing: "Later") -> "Later":
        return thing

    return early


class Later(BaseModel):
    n: int


def test_an_annotation_may_name_a_class_further_down():
    early = declared_later()
    ref = early.push(Later(n=1))
    early.queue.drain()
    assert ref.result() == Later(n=1)


def star(*names: str): ...
def stars(**names: str): ...
def job_second(doc: str, job: Job): ...
def unknown_type(socket: Worker): ...
def field_default(n: int = Field(3)): ...


class Service:
    def method(self, n: int): ...


def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options", "cause"),
    [
        (star, {}, r"cannot take `\*names"),
        (stars, {}, r"cannot take `\*\*names"),
        (job_second, {}, "`job` as its first parameter"),
        (unknown_type, {}, "pydantic cannot check"),
        (field_default, {}, "Write Annotated"),
        (Service.method, {}, "is a method"),
        (generator, {}, "yield"),
        (lambda: None, {}, "no name"),
        (functools.partial(max, 1), {}, "no name"),
        (Address, {}, "takes a function"),
        ("send", {}, "takes a function"),
        (declared_later, {"retries": 3}, "retries"),
        (declared_later, {"batch": 3}, "batch"),
        (declared_later, {"timeout": -1}, "timeout"),
    ],
)
def test_what_cannot_work_raises_at_the_declaration(function, options, cause):
    with pytest.raises((InvalidOption, PayloadError), match=cause):
        task(function, **options)


def test_two_functions_of_one_name_raise_and_the_first_keeps_its_tasks():
    @task
    def send() -> int:
        return 1

    def other() -> int:
        return 2

    with pytest.raises(InvalidOption, match=r"declared already, in .*test_functions.py, line"):
        task(other, name="send")
    twin = Queue("send")
    twin.handler()(lambda payload: 3)
    with pytest.raises(InvalidOption, match="different handlers"):
        Worker(send, twin)
    ref = send.push()
    send.queue.drain()
    assert ref.result() == 1


def test_a_module_can_be_reloaded_and_a_process_pool_can_call_its_tasks(programs):
    programs.write(
        "work.py",
        """
        from pbqueue import task

        @task
        def square(n: int) -> int:
            return n * n
        """,
    )
    script = """
        import importlib, work
        from concurrent.futures import ProcessPoolExecutor
        from pbqueue import Worker

        if __name__ == "__main__":
            importlib.reload(work)
            ref = work.square.push(3)
            Worker().drain()
            with ProcessPoolExecutor(1) as pool:
                print(ref.result(), pool.submit(work.square, 4).result())
        """
    process = programs.start(programs.write("main.py", script))
    assert (process.wait(60), process.output()) == (0, "9 16\n")


def test_an_argument_that_would_change_is_named():
    @task
    def resize(options: dict) -> None: ...

    with pytest.raises(PayloadError, match=r"options\.\* would be read as list"):
        resize.push({"size": (1, 2)})
