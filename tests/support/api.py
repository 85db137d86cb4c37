import httpx


class Api(httpx.Client):
    """PocketBase's API with no pbqueue in between, as a superuser unless `token` is given."""

    def __init__(self, server, token=None):
        super().__init__(base_url=f"{server.url}/api", timeout=60, verify=False, trust_env=False)
        self._server = server
        self._token = token

    def __enter__(self):
        super().__enter__()
        if self._token is None:
            login = {"identity": self._server.email, "password": self._server.password}
            self._token = self.ok("POST", "/collections/_superusers/auth-with-password", login)[
                "token"
            ]
        self.headers["Authorization"] = self._token
        return self

    def ok(self, method, path, body=None):
        response = self.request(method, path, json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def create(self, collection, /, **fields):
        return self.ok("POST", f"/collections/{collection}/records", fields)

    def records(self, collection):
        return self.ok("GET", f"/collections/{collection}/records?perPage=1000")["items"]

    def sql(self, query):
        """Rows of text."""
        return self.ok("POST", "/sql", {"query": query})["rows"]
