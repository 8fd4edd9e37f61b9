description: Online label smoothing, at ce-tiny's budget
extend: ce-tiny
method: ols
