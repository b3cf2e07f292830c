"""A stand-in for the game: it speaks RCON on loopback, and answers the real package's Lua calls."""

import re
import socket
import socketserver
import struct
import threading

import pytest
from slpp import slpp


class Game(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Connection)
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.commands, self.connections = [], []
        self.drill, self.is_fuelled, self.ore = None, False, 0

    def crash(self):
        self.connections[-1].shutdown(socket.SHUT_RDWR)

    def answer(self, command):
        self.commands.append(command)
        if call := re.match(
            r"/silent-command a, b = pcall\(storage\.actions\.(\w+),? ?(.*)\); rcon", command, re.S
        ):
            arguments = slpp.decode(f"{{{call[2]}}}")
            return lua({"a": True, "b": self.act(call[1], arguments)})
        return "{}" if "get_lua_script_checksums())" in command else "0" if "rcon.print" in command else ""

    def act(self, name, arguments):
        match name:
            case "score":
                return {"player": 3 * self.ore, "automated": 2 * self.ore}
            case "production_stats":
                return {"input": {}, "output": {"iron-ore": self.ore}, "crafted": {}, "harvested": {}}
            case "save_research_state":
                facts = {"enabled": True, "level": 1, "research_unit_count": 10, "research_unit_energy": 1}
                facts |= {"prerequisites": {}, "ingredients": {}}
                known = {"automation": True, "logistics": False}
                technologies = {key: {"name": key, "researched": known[key]} | facts for key in known}
                return {"technologies": technologies, "research_queue": {}}
            case "nearest":
                return {"x": 12.5, "y": -3.5}
            case "place_entity":
                _, item, direction, x, y, _ = arguments
                self.drill = {
                    "name": item,
                    "direction": direction,
                    "position": {"x": x, "y": y},
                    "drop_position": {"x": x, "y": y + 1},
                    "energy": 0,
                    "health": 150,
                    "dimensions": {"width": 2, "height": 2},
                    "tile_dimensions": {"tile_width": 2, "tile_height": 2},
                    "resources": [{"name": "iron-ore", "count": 900}],
                }
                return self.drill
            case "insert_item":
                self.is_fuelled = True
                return self.drill | {"fuel": {arguments[1]: arguments[2]}}
            case "sleep":
                self.ore += 20 * self.is_fuelled
            case "craft_item":
                return "Error: not enough iron"
        return {}


def lua(value):
    if isinstance(value, list):
        value = dict(enumerate(value, 1))
    if isinstance(value, dict):
        return "{ " + "".join(f"[{lua(key)}] = {lua(each)}," for key, each in value.items()) + "}"
    return slpp.encode(value)


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.connections.append(self.request)
        while size := self.rfile.read(4):
            packet = self.rfile.read(int.from_bytes(size, "little"))
            number, kind = struct.unpack_from("<ii", packet)
            is_login = kind == 3
            text = "" if is_login else self.server.answer(packet[8:-2].decode())
            reply = struct.pack("<ii", number, 2 if is_login else 0) + text.encode() + b"\0\0"
            self.wfile.write(struct.pack("<i", len(reply)) + reply)


@pytest.fixture
def game():
    with Game() as game:
        threading.Thread(target=game.serve_forever, daemon=True).start()
        yield game
        game.shutdown()
