description: Complement objective training, at ce-tiny's budget
extend: ce-tiny
method: cot
