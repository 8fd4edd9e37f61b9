description: Complement cross-entropy, at ce-tiny's budget
extend: ce-tiny
method: cce
