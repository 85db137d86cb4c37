from pbqueue import Queue


def test_the_fixture_is_clean_each_time_and_leaves_the_users_server_alone(own_server, programs):
    Queue("mail", connection=own_server.connection()).push("real")
    programs.write(
        "test_app.py",
        """
        import pytest
        from pbqueue import Queue

        mail = Queue("mail")
        mail.schedule("yearly", 1, cron="@annually")

        @pytest.mark.parametrize("round", [1, 2])
        def test_it(pbqueue_connection, round):
            assert mail.size() == 0 and not any(q.paused for q in pbqueue_connection.queues())
            mail.save_schedules()
            assert len(pbqueue_connection.schedules()) == 1
            mail.process()(print)
            mail.pause()
            mail.push_many([1, 2], group="g")
            assert mail.size() == 2
        """,
    )
    process = programs.start("-m", "pytest", "-q", env=own_server.environment)
    assert process.wait(90) == 0, process.output()
    real = Queue("mail", connection=own_server.connection())
    assert [task.task for task in real.tasks()] == ["real"]
