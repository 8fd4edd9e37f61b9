description: Label smoothing, at ce-tiny's budget
extend: ce-tiny
method: ls
