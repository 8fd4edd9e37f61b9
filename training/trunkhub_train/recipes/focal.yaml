description: Focal loss, at ce-tiny's budget
extend: ce-tiny
method: focal
