description: Negative learning, at ce-tiny's budget
extend: ce-tiny
method: nl
