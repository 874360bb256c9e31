"""Works in functions whose names and files hold odd text. Function N is `beginN...endN`."""

import ctypes

import job

TEXTS = [
    "caf\u00e9",
    "\u8a13\u7df4",
    "\U0001f525",
    "</title><injected a='1'/>&amp;\"]]>",
    ";semi;colon 12",
    "\nnew\r\nline\t",
    "\x1b[2J\x07\x9b",
    "\x01\ufffe\uffff",
    "\udc80\ud800",
    "\\%s{}",
]


def template():
    return job.spin(0.15)


def main():
    for number, text in enumerate(TEXTS):
        names = {"co_name": f"begin{number}{text}end{number}", "co_filename": f"/{text}.py"}
        if hasattr(template.__code__, "co_qualname"):
            names["co_qualname"] = names["co_name"]
        type(template)(template.__code__.replace(**names), globals())()
    job.result(functions=len(TEXTS))


PR_SET_NAME = 15
ctypes.CDLL(None).prctl(PR_SET_NAME, b"\xff\x1b[1m<b>) \n;")
main()
