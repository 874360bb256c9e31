"""Works in a function named STAGE, then becomes COMMAND: exec_chain.py STAGE [COMMAND...]."""

import os
import sys

import job

stage, command = sys.argv[1], sys.argv[2:]
exec(f"def {stage}(): return job.spin(0.5)")
job.result(cpu={stage: globals()[stage]()})
if command:
    os.execv(command[0], command)
