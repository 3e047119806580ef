"""A stand-in for Confluent's Schema Registry, on loopback. Confluent's own client writes to it."""

import base64
import json
import uuid
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, unquote, urlsplit

from support.servers import LocalServer


class Registry(LocalServer):
    def __init__(self):
        super().__init__(_Handler)
        self.schemas, self.subjects = [], {}
        self.login = self.token = None
        self.only_subject = None  # as for schemas in another context
        self.outage = None  # a status to answer with, or "hang up"
        self.requests = 0

    def register(self, subject, schema):
        if schema.get("schemaType") == "AVRO":
            del schema["schemaType"]  # the real one leaves it out
        versions = self.subjects.setdefault(subject, [])
        entry = {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4()), "subject": subject}
        self.schemas.append(entry := schema | entry | {"version": len(versions) + 1})
        versions.append(entry)
        return entry

    def look_up(self, path):
        match path:
            case ["schemas", "ids" | "guids" as kind, name]:
                return next((s for s in self.schemas if str(s[kind[:-1]]) == name), None)
            case ["subjects", subject, "versions", version]:
                return self.subjects[subject][int(version) - 1]
        raise LookupError


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests += 1
        login = server.login and f"Basic {base64.b64encode(server.login.encode()).decode()}"
        login = login or (server.token and f"Bearer {server.token}")
        query = dict(parse_qsl(urlsplit(self.path).query))
        if server.outage == "hang up":
            return None
        if server.outage or (login and self.headers["Authorization"] != login):
            return self._answer(server.outage or 401, {})
        try:
            found = server.look_up(self._path())
        except LookupError:
            return self._answer(404, {"error_code": 404, "message": "HTTP 404 Not Found"})
        if server.only_subject not in (None, query.get("subject")):
            found = None
        is_protobuf = found and found.get("schemaType") == "PROTOBUF"
        if is_protobuf and query.get("format") != "serialized":
            found = found | {"schema": 'syntax = "proto3";'}  # the real one gives the file's text
        return self._answer(200 if found else 404, found or {"error_code": 40403, "message": ""})

    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        subject = self._path()[1]
        if self._path()[-1] != "versions":  # it asks for the version that it has registered
            return self._answer(200, self.server.subjects[subject][-1])
        return self._answer(200, self.server.register(subject, schema))

    def log_message(self, *_):
        pass

    def _path(self):
        return list(map(unquote, urlsplit(self.path).path.strip("/").split("/")))

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(data := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(data)
