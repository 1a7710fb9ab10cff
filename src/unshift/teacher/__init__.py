"""Frozen pretrained models that embed images and class names. They decide nothing."""

from unshift.teacher.ensemble import DEFAULT_TEACHER, Teacher, TeacherSpec, load_teacher

__all__ = ["DEFAULT_TEACHER", "Teacher", "TeacherSpec", "load_teacher"]
