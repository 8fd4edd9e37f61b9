description: Prototype learning for open sets, at ce-tiny's budget
extend: ce-tiny
method: gcpl
