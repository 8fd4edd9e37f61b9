description: Teacher-free distillation, at ce-tiny's budget
extend: ce-tiny
method: tfkd
