"""An emulator of Google Cloud Storage, with the parts of the XML API that `deltalake` needs and it lacks."""

import socket
import threading
from email.utils import formatdate
from http import HTTPStatus
from xml.sax.saxutils import escape

from gcp_storage_emulator import server
from gcp_storage_emulator.handlers import objects


def list_objects(request, response, storage, *_, **__):
    prefix, after = (request.query.get(name, [""])[0] for name in ("prefix", "start-after"))
    files, _ = storage.get_file_list(request.params["bucket_name"], prefix)
    entries = "".join(
        f"<Contents><Key>{escape(file['name'])}</Key><Size>{file['size']}</Size>"
        f"<LastModified>{file['updated']}</LastModified></Contents>"
        for file in sorted(files, key=lambda file: file["name"])
        if file["name"] > after
    )
    response.write_file(f"<ListBucketResult>{entries}</ListBucketResult>".encode(), "application/xml")


def stamped(handler):
    def handle(request, response, storage, *arguments, **keywords):
        handler(request, response, storage, *arguments, **keywords)
        if response.status < HTTPStatus.MULTIPLE_CHOICES:
            file = storage.get_file_obj(request.params["bucket_name"], request.params["object_id"])
            response["ETag"], response["Last-Modified"] = file["md5Hash"], formatdate(usegmt=True)

    return handle


def with_standard_ending(decode):
    """gcsfs frames an upload with LF alone, and the emulator would take a file's last CR for the frame's."""

    def decoded(data, handler):
        data, boundary = decode(data, handler), handler.headers.get_boundary()
        if boundary and data.startswith(f"--{boundary}\n".encode()):
            content, *ending = data.rpartition(f"\n--{boundary}--".encode())
            return b"".join([content, b"\r", *ending])
        return data

    return decoded


if __name__ == "__main__":
    server._decode_raw_data = with_standard_ending(server._decode_raw_data)
    *others, (object_path, _) = server.HANDLERS
    server.HANDLERS = (
        *others,
        (object_path, {"GET": stamped(objects.download), "PUT": stamped(objects.xml_upload)}),
        (r"^/(?P<bucket_name>[-.\w]+)/?$", {"GET": list_objects}),
    )
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    server.create_server("127.0.0.1", port, in_memory=True).start()
    print(f"http://127.0.0.1:{port}", flush=True)
    threading.Event().wait()
