from unittest import mock

from django.contrib.auth.models import User
from django.tasks import TaskResultStatus, default_task_backend
from django.test import TestCase

import pbqueue.testing
from accounts.tasks import welcome


class WelcomeTests(TestCase):
    def setUp(self):
        self.enterContext(pbqueue.testing.connection())  # an empty, throwaway PocketBase
        self.deliver = self.enterContext(mock.patch("accounts.tasks.deliver"))

    def test_signing_up_sends_a_mail(self):
        self.assertContains(self.client.get("/"), "Sign up")
        with self.captureOnCommitCallbacks(execute=True):
            self.client.post("/", {"address": "ada@example.com"})

        default_task_backend.drain()  # on this thread, which sees the test's own transaction

        self.deliver.assert_called_once_with("ada@example.com", "Welcome!")

    def test_the_mail_outlasts_an_hour_of_errors(self):
        user = User.objects.create(username="ada", email="ada@example.com")
        result = welcome.using(on_commit=False).enqueue(user.pk)

        # The waits between seven errors double from one minute, and add up to about two hours.
        self.deliver.side_effect = [ConnectionError] * 7 + [None]
        with self.assertLogs("pbqueue", "WARNING"):
            default_task_backend.drain(fast_forward=True)

        result.refresh()
        self.assertEqual(result.status, TaskResultStatus.SUCCESSFUL)
        self.assertEqual((result.attempts, result.return_value), (8, "ada@example.com"))
