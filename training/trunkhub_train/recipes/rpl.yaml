description: Reciprocal points for open sets, at ce-tiny's budget
extend: ce-tiny
method: rpl
