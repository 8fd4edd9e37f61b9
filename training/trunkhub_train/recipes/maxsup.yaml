description: Maximum suppression, at ce-tiny's budget
extend: ce-tiny
method: maxsup
